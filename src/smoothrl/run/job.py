"""What a robot and the roles around it are to do. Each kind of job is a class."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.records.assignment import LATE
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every kind has. As it stands, it describes a robot that runs a head as it is."""

    moves: ClassVar[bool] = True  # the robot is sent its commands
    learns: ClassVar[bool] = False  # a learner will read its episodes
    takes_help: ClassVar[bool] = False  # a person may steer, as none does while a head is measured

    config: Config
    run: RunFolder
    accepts_changes: bool = False  # of the robot or the base, since its head was trained
    # The robot and the base, or what makes them, where Python gave them. They stay in this process.
    env: Any = None
    base: Any = None

    @property
    def robot_name(self) -> str:
        """Empty, but for a robot of a fleet."""
        return ""

    @property
    def latched_folder(self) -> Path:
        """The folder in which `smoothrl estop` stops this robot."""
        return self.run.path

    @property
    def is_scored(self) -> bool:
        """Whether a reward model judges its episodes, here or at its learner."""
        return self.moves and bool(self.config.reward_model.path)

    @property
    def roles(self) -> list[str]:
        """Those that run on this side, beside the robot."""
        return ["inference", "reward"] if self.is_scored else ["inference"]

    @property
    def demos(self) -> list[str]:
        """The demonstrations that its own learner will read."""
        return []

    @property
    def rests_on_training(self) -> bool:
        """Whether it uses a head or episodes that were made with the run's stored settings."""
        return bool(len(self.run.training))

    def recordings(self) -> list[Recordings]:
        """The sets that it writes to."""
        return [each for each in self.run.scheduled_recordings() if each.folder.name != LATE]

    def registry(self) -> Registry:
        return self.run.registry()

    def first_version(self, registry: Registry) -> int:
        return registry.current

    def trained_spec(self, version: HeadVersion | None) -> HeadSpec | None:
        """What the robot and the base must still be like, if they start with this version."""
        return version.spec if version else None

    def trained_base(self, trained: HeadSpec) -> Message:
        """The identity of the base that goes with `trained_spec`."""
        return self.run.base_of(trained)


@dataclass(frozen=True, kw_only=True)
class Check(Job):
    """Comparing the robot with the base. Its `run` is an empty folder."""

    moves = False


@dataclass(frozen=True, kw_only=True)
class Training(Job):
    """A training run, with its learner."""

    learns = True
    takes_help = True

    checkpoint: str | None = None  # to resume from, in place of the newest
    auto_resume: bool = False  # after SIGTERM, a scheduler starts it again

    @property
    def roles(self) -> list[str]:
        return [*super().roles, "learner"]

    @property
    def demos(self) -> list[str]:
        return self.config.train.demos

    def trained_spec(self, version: HeadVersion | None) -> HeadSpec | None:
        """A run that learns is held to its episodes so far."""
        return self.run.spec() if len(self.run.training) else None


@dataclass(frozen=True, kw_only=True)
class FleetWork(Job):
    """Running a coordinator's assignments. `run` is the robot's own folder."""

    learns = True
    takes_help = True

    name: str
    heads: str | None = None  # the folder with the registry, if that is not `run`
    learner_folder: str | None = None  # for a robot that its learner has started

    @property
    def latched_folder(self) -> Path:
        return Path(self.learner_folder or self.run.path)

    @property
    def robot_name(self) -> str:
        return self.name

    @property
    def roles(self) -> list[str]:
        return ["inference"]

    def registry(self) -> Registry:
        return Registry(Path(self.heads or self.run.path))

    def trained_spec(self, version: HeadVersion | None) -> HeadSpec | None:
        """Its learner's."""
        return self.run.spec()

    def trained_base(self, trained: HeadSpec) -> Message:
        """Its folder holds its own config, which says nothing of its learner's base."""
        return trained.base.identity


@dataclass(frozen=True, kw_only=True)
class WorkerJob(FleetWork):
    """The work of an agent that its learner has started. `run` is the learner's folder."""

    number: int
    url: str  # of the fleet server
    token: str | None
    certificate: str | None
    replica_key: str  # which the inference replicas ask for


@dataclass(frozen=True, kw_only=True)
class ReplicaJob(Job):
    """Inference for a run's workers."""

    key: str  # which only they have


@dataclass(frozen=True, kw_only=True)
class Trials(Job):
    """Episodes of one head version, without noise or learning, that measure it."""

    phase: ClassVar[str] = "trials"

    set_name: str  # of its recordings in the run folder
    version: int | None  # None follows the registry
    episodes: int | None  # None is until stopped
    seed: int

    @property
    def rests_on_training(self) -> bool:
        version = self.registry().latest if self.version is None else self.version
        return bool(version) and not self.run.fine_tuning()

    def recordings(self) -> list[Recordings]:
        return [self.run.recordings(self.set_name)]

    def first_version(self, registry: Registry) -> int:
        return registry.current if self.version is None else self.version


@dataclass(frozen=True, kw_only=True)
class Shadow(Trials):
    """Episodes in which nothing is sent, and what would have been is recorded."""

    moves = False
    phase = "shadow"


@dataclass(frozen=True, kw_only=True)
class Deployment(Trials):
    """A head at work. Its results are monitored."""

    takes_help = True

    while_current: bool = False  # another version would need another base, so a release ends it

    def first_version(self, registry: Registry) -> int:
        return verdict_of(self.run).deployed if self.version is None else self.version


@dataclass(frozen=True, kw_only=True)
class Comparison(Trials):
    """Paired trials of a version and the base. `episodes` is the most that this launch runs."""

    phase = "final"

    first_pair: int  # its number
    until_pairs: int  # with those that the folder had
    stops_when_clear: bool


_SENT_KINDS = (
    Check,
    Training,
    FleetWork,
    WorkerJob,
    ReplicaJob,
    Trials,
    Shadow,
    Deployment,
    Comparison,
)


def job_record(job: Job) -> Message:
    """For another process, which builds its own robot and base."""
    record = {field.name: getattr(job, field.name) for field in fields(job)}
    del record["env"]
    del record["base"]
    record["kind"] = type(job).__name__
    record["config"] = job.config.to_message()
    record["run"] = str(job.run.path)
    return record


def read_job(record: Message) -> Job:
    values = dict(record)
    kinds = {kind.__name__: kind for kind in _SENT_KINDS}
    kind = kinds[values.pop("kind")]
    values["config"] = Config.model_validate(values["config"])
    values["run"] = RunFolder(Path(values["run"]))
    return kind(**values)
