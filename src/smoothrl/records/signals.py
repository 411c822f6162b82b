"""What a run's own processes tell each other. None of it is stored, or reaches a user's logger."""

from functools import cache
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.records import events
from smoothrl.records.assignment import Assignment
from smoothrl.records.check_report import CheckReport
from smoothrl.records.detection import Detection
from smoothrl.records.events import Event
from smoothrl.records.mark import Verdict
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import read_spec, spec_record

WATCH_SEC = 3.0  # for which one `watch` command has a robot send CameraPictures

_Spec = Annotated[HeadSpec, PlainValidator(read_spec), PlainSerializer(spec_record)]
_Config = Annotated[Config, PlainSerializer(Config.to_message)]

CommandName = Literal[
    "estop",
    "reset",
    "fault",
    "pause",
    "resume",
    "stop",
    "ready",
    "verdict",
    "watch",
    "key",
    "assignments",
    "settings",
    "heartbeat",
]


class Signal(Event):
    """An event that only the run's own processes see."""


class RunCommand(Signal):
    """From the launcher to a robot. run/commands.py says what each `name` does."""

    name: CommandName
    id: int | None = None  # if the sender waits for an Ack
    reason: str = ""
    now: bool = False  # for a pause: cut the episode short
    verdict: Verdict | None = None
    key: str = ""  # typed for a teleoperator
    robot: str | None = None  # one of a fleet
    assignments: tuple[Assignment, ...] = ()
    config: _Config | None = None


class Ack(Signal):
    """A robot has obeyed the command with this id, or says why not."""

    id: int
    refusal: str | None


class LateVerdict(Signal):
    """The operator has given the robot's last episode a verdict, after it was recorded."""

    recordings: str
    index: int
    verdict: Verdict


class VerdictProposed(Signal):
    """The detector wants the operator's verdict on the episode that has just ended."""

    detection: Detection


class MarksReviewed(Signal):
    """The detector has taken in the marks so far."""

    is_trusted: bool
    doubts: list[tuple[int, float]]  # as in DetectorState


class Accepted(Signal):
    """All input has been found good, and episodes are about to start."""

    inherited: int = 0  # the episodes of `train.start_from`


class Replanned(Signal):
    """What `train.minutes` leaves room for, at the pace so far."""

    training_left: int  # episodes
    trials: int  # of each side, at most


class RobotReady(Signal):
    """A fleet's robot has passed its start-up, and takes assignments."""

    spec: _Spec


class TaskAhead(Signal):
    """The operator is to set the scene up for this task."""

    task: str


class PairAhead(Signal):
    """The next episode is a trial of this pair. It never says of which side."""

    number: int | None  # from 1. A fleet's robot does not know it.
    is_second: bool


class TakeoverChanged(Signal):
    """Where a takeover with a device stands. None once it is over."""

    stage: Literal["lining up", "steering"] | None


class EpisodeStarted(Signal):
    """The robot has taken its head, and is about to move."""

    recordings: str  # the set that it will belong to
    index: int
    version: int


class AgentStateChanged(Signal):
    """What StateChanged says, of one agent of a fleet."""

    name: str
    state: str


class RoleChanged(Signal):
    """A role's process has started, or has crashed."""

    role: str
    state: Literal["running", "restarting", "gone"]


class RoleFailed(Signal):
    """An exception has ended a role."""

    role: str
    kinds: list[str]  # the exception's class and its parents
    text: str
    traceback: str


class Hung(Signal):
    """A call to the robot has not returned, and could not be broken off."""

    reason: str


class Checked(Signal):
    """The result of `smoothrl check`."""

    report: CheckReport
    spec: _Spec | None = None  # of the head, if some budget can work


class Listening(Signal):
    """An inference replica takes requests."""

    url: str


class ReplicasChanged(Signal):
    """To a worker: the address of each inference replica, or None while it is restarted."""

    urls: list[str | None]


class StartLearning(Signal):
    """To the learner, first of all. It takes in the recordings that the run has already."""

    spec: _Spec
    config: _Config | None = None  # as in the next two, if it has changed


class Learn(Signal):
    """The run now has this many recordings. If that is urgent, updates may be left out."""

    recordings: int
    is_urgent: bool = False
    config: _Config | None = None


class FinishLearning(Signal):
    """Learn from all recordings, publish the result, and save."""

    config: _Config | None = None


LearnerRequest = StartLearning | Learn | FinishLearning


class LearnerReply(Signal):
    """To each request."""

    learned: int  # the recordings that it has taken in
    replay: int | None  # transitions. None while episodes wait for an encoder.
    has_finished: bool = False


class CameraPictures(Signal):
    """For the dashboard: by camera, a small JPEG and the seconds since its picture last changed."""

    robot: str  # its name in a fleet
    pictures: dict[str, tuple[bytes, float]]


class Heartbeat(Signal):
    """The robot's process is alive."""


class RecordingsChanged(Signal):
    """Episodes were recovered or copied in."""


class Loaded(Signal):
    """The reward model is ready."""


class CatchUp(Signal):
    """To the reward model: say when all recordings have been scored."""


class CaughtUp(Signal):
    """It has scored all that it was asked to."""


class Closing(Signal):
    """The robot's job is over, and its environment is being closed."""


class Done(Signal):
    """That has returned."""


def pack(event: Event) -> Message:
    """For a channel."""
    name = type(event).__name__
    return {"event": name, **_adapter(name).dump_python(event, warnings=False)}


def unpack(message: Message) -> Event:
    return _adapter(message["event"]).validate_python(message)


@cache
def _adapter(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(getattr(events, name, None) or globals()[name])
