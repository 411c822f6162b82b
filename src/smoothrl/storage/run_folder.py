"""The layout of a run folder, and the guarantee that one is never overwritten."""

import itertools
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

import numpy as np

from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config, LoggingConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.records import changes, events
from smoothrl.records.assignment import EPISODE_PHASES, EXPLORING, LATE, evaluation_set, phase_of
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.episode_summary import EpisodeSummary, summarise_episode
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import SPEC, read_spec, spec_record
from smoothrl.storage import latch, schemas
from smoothrl.storage.checkpoints import Checkpoints
from smoothrl.storage.files import (
    dumped,
    make_folder,
    never_recreate,
    open_to_lock,
    read_record,
    sha256_of,
    try_lock,
    write_bytes,
)
from smoothrl.storage.home import Home
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import Registry

_ORPHAN_SEC = 6.0  # the roles of a run that was killed have gone by then


class RunFolder:
    """Knows where each of a run's files is. `open` checks a folder, and `create` makes one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.quoted = shlex.quote(str(path))
        self.config_file = path / "config.yaml"
        self.summary_file = path / "summary.json"
        self.report_file = path / "report.html"
        self.evidence_file = path / "evidence.json"  # pairs that its own sets do not give
        self.sitting_file = path / "sitting.json"
        self.changes_file = path / "changes.jsonl"
        self.metrics_file = path / "metrics.jsonl"
        self.detector_file = path / "detector.json"
        self.control_file = path / "control.json"
        self.replay_file = path / "replay.safetensors"
        self.views_file = path / "views.safetensors"
        self.status_file = path / "status.json"
        self.share_file = path / "share.json"  # only in an agent's spool
        self.learner_lock = path / "learner.lock"  # on a cluster
        self.fine_tuning_file = path / "finetune.json"
        self.relearning_file = path / "relearning"  # until `smoothrl relearn` has finished
        self.training = self.recordings("train")
        self._spec_file = path / "spec.json"
        self._marker = path / "run.json"
        if os.path.exists(self._marker):
            never_recreate(path)

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        try:
            read_record(run._marker, schemas.RUN)
        except (OSError, ValueError):
            problem = "is not a run folder" if path.exists() else "does not exist"
            raise InputError(
                f"{path} {problem}; give the folder that a training run made"
            ) from None
        if run.relearning_file.exists():
            raise InputError(
                f"{path} is a relearning that has not finished; if that was cut off, delete the "
                "folder and relearn again"
            )
        return run

    @classmethod
    @contextmanager
    def create(cls, path: Path, config: Config, auto_resume: bool = False) -> Iterator["RunFolder"]:
        """Take a new or empty folder. It is left as found if the run fails before an episode.

        With `auto_resume` an interrupt is no failure, as an agent may hold an episode for the run.
        """
        run = cls(path)
        existed = path.exists()
        run._claim(auto_resume)
        try:
            never_recreate(path)
            run.write_config(config)
            yield run
        except BaseException as error:
            is_kept = auto_resume and isinstance(error, KeyboardInterrupt)
            has_episodes = any([*path.glob("recordings/*/*"), *path.glob("spool/*/recordings/*/*")])
            if path.exists() and not (is_kept or has_episodes or latch.reason(path)):
                shutil.rmtree(path)
                if existed:
                    path.mkdir()
            raise

    def _claim(self, auto_resume: bool) -> None:
        """Write the marker, which only one of two runs that start at once can do."""
        path = self.path
        try:
            if auto_resume and self._marker.exists():
                self._clear_if_only_marked()
            if path.exists() and (path.is_file() or any(path.iterdir())):
                raise FileExistsError
            path.mkdir(parents=True, exist_ok=True)
            with self._marker.open("xb") as marker:
                marker.write(dumped(schemas.RUN, {"id": f"{path.resolve().name}-{token_hex(4)}"}))
        except FileExistsError:
            raise InputError(
                f"{path} already exists and is never overwritten; choose another --out, "
                "or continue a run with train --resume"
            ) from None
        except OSError as error:
            with suppress(OSError):
                if not self._marker.stat().st_size:  # the disk would not take it
                    self._marker.unlink()
            raise InputError(f"cannot create {path}: {error.strerror}") from None

    @property
    def is_begun(self) -> bool:
        return os.path.exists(self._marker) and os.path.exists(self.config_file)

    def _clear_if_only_marked(self) -> None:
        """Undo a start that ended before it had written its config."""
        files = [self._marker, *self.path.glob(f".{self.config_file.name}*")]
        if set(self.path.iterdir()) == set(files):
            for file in files:
                file.unlink()

    @classmethod
    def own(cls, path: Path, config: Config, spec: HeadSpec | None) -> "RunFolder":
        """The folder of a fleet's agent, new or as it left it. `spec` is its learner's."""
        run = cls(path)
        if not run._marker.exists():
            with cls.create(path, config):
                pass
        cls.open(path).write_config(config)
        if spec:
            run.write_spec(spec)
        return run

    @contextmanager
    def lock(self) -> Iterator[int]:
        """Keep a second run out. The system drops the lock when its holders have died.

        Yields a descriptor for the run's other processes to hold, since they outlive a kill of
        this one by a moment. Those are waited for.
        """
        with open_to_lock(self._marker) as marker, ExitStack() as stack:
            shared = os.open(self.path, os.O_RDONLY)
            stack.callback(os.close, shared)
            self._wait_for_lock(marker.fileno(), 0)
            self._wait_for_lock(shared, _ORPHAN_SEC)
            yield shared

    def _wait_for_lock(self, descriptor: int, wait_sec: float) -> None:
        until = time.monotonic() + wait_sec
        while not try_lock(descriptor):
            if time.monotonic() >= until:
                raise InputError(f"another run is using {self.path}; stop it first")
            time.sleep(0.05)

    def is_in_use(self) -> bool:
        """This takes the lock that a starting run waits for, so it never turns one away."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return not try_lock(descriptor, is_shared=True)
        finally:
            os.close(descriptor)

    @property
    def id(self) -> str:
        return Path(read_record(self._marker, schemas.RUN).get("id", "run")).name

    def edition(self) -> tuple[int, ...]:
        """It changes when the folder is made again, or its run is resumed or given new settings."""
        stamps = []
        for file in (self._marker, self.config_file):
            with suppress(OSError):
                found = file.stat()
                stamps += [found.st_ino, found.st_mtime_ns]
        return tuple(stamps)

    def registry(self) -> Registry:
        return Registry(self.path)

    def read_settings(self, for_its_head: bool = True) -> settings.Settings:
        """Unless they are `for_its_head`, a limit that is newer than the run has its default."""
        stored = settings.read_file(self.config_file)
        stored = self._home(stored).moved(stored, self.path)
        timing = stored.get("timing")
        if isinstance(timing, dict) and timing.get("stride") == (timing.get("budget") or 1):
            timing["stride"] = None  # so that it follows an overridden budget
        safety = stored.get("safety")
        if for_its_head and isinstance(safety, dict):
            safety.setdefault("max_drift", None)  # a head from before it was trained to go past it
        return stored

    def fine_tuning(self) -> Message:
        """What `smoothrl finetune` was asked, if it made this folder."""
        try:
            return read_record(self.fine_tuning_file, schemas.FINE_TUNING)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise InputError(f"{self.fine_tuning_file} is not readable: {error}") from None

    def settings_of(self, version: int | None) -> settings.Settings:
        """In a fine-tuning's folder, version 0 is the base from before. None is the current one."""
        stored = self.read_settings()
        asked = self.fine_tuning()
        if not asked:
            return stored
        registry = self.registry()
        if not registry.latest:
            raise InputError(f"{self.path} is a fine-tuning that has not finished; run it again")
        if version is None:
            version = registry.current
        if version:
            files = self.path.glob("base/*.safetensors")
            if registry.record(1)["sha256"] not in map(sha256_of, files):
                raise InputError(
                    f"the weights in {self.path / 'base'} are not those that were fine-tuned; "
                    f"restore them, or run 'smoothrl promote {self.quoted} base'"
                )
            return stored
        earlier = self._home(stored).moved({"model": asked["earlier"]}, self.path)
        return settings.merge(stored, {"model": earlier["model"]})

    def write_config(self, config: Config) -> None:
        resolved = secrets.as_stored(config.to_message())
        resolved["timing"]["stride"] = config.timing.frames.stride
        home = self._home().at(self.path, self.id)
        write_bytes(self.config_file, settings.dumped(resolved).encode())
        home.write(self.path)

    def take_own_checkpoints(self, config: LoggingConfig) -> None:
        """A copy of a run gets copies of the checkpoints that lie outside the folder."""
        own = self.checkpoints(config)
        home = self._home()
        if config.checkpoint_dir and own.folder.name != home.subfolder and not own.all():
            earlier = Checkpoints(Path(config.checkpoint_dir, home.subfolder), self.path)
            own.copy_from(earlier, len(self.training))

    def _home(self, stored: settings.Settings | None = None) -> Home:
        def read() -> settings.Settings:
            if stored:
                return stored
            return settings.read_file(self.config_file) if self.config_file.exists() else {}

        return Home.read(self.path, self.id, read)

    def spec(self) -> HeadSpec | None:
        """What the run's heads are built for, once training has started."""
        path = self._spec_file
        try:
            return read_spec(read_record(path, SPEC))
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not readable: {error}") from None

    def result(self) -> Message:
        """The content of summary.json. It is empty if that is missing or damaged."""
        with suppress(OSError, ValueError):
            stored = read_record(self.summary_file, schemas.RUN_SUMMARY)
            return {"format": schemas.RUN_SUMMARY.version, **stored}
        return {}

    def declared(self) -> Message:
        """What its robot says of itself."""
        spec = self.spec()
        return dict(spec.robot.declared) if spec else {}

    def base_of(self, spec: HeadSpec) -> Message:
        """The identity of the base that it was trained with. The first release kept only a name."""
        return spec.base.identity or changes.named_in(self.read_settings()["model"]["path"])

    def hold_to(self, spec: HeadSpec) -> None:
        """Note what the run's episodes are like, and refuse a change once there are some."""
        stored = self.spec() if len(self.training) else None
        difference = stored.difference(spec) if stored else None
        if difference:
            raise InputError(
                f"this run was trained with {difference}; keep its robot, base and settings, "
                "or start a new run"
            )
        self.write_spec(spec)

    def take_views(self, source: "RunFolder") -> None:
        """What was trained on that run's episodes needs its cameras where they were."""
        if source.views_file.exists():
            write_bytes(self.views_file, source.views_file.read_bytes())

    def write_spec(self, spec: HeadSpec) -> None:
        write_bytes(self._spec_file, dumped(SPEC, spec_record(spec)))

    def recordings(self, name: str) -> Recordings:
        return Recordings(self.path / "recordings" / name, self.summarise)

    @contextmanager
    def new_recordings(self, prefix: str) -> Iterator[Recordings]:
        """A set that no other command writes to. It is removed again if it stays empty."""
        while True:
            folder = unused_path(self.path / "recordings", prefix)
            try:
                make_folder(folder.parent)
                folder.mkdir()
                break
            except FileExistsError:
                continue
            except OSError as error:
                raise InputError(f"cannot record in {folder.parent}: {error.strerror}") from None
        try:
            yield self.recordings(folder.name)
        finally:
            with suppress(OSError):
                folder.rmdir()

    def evaluation(self, version: int) -> Recordings:
        """The training run's own trials of a version."""
        return self.recordings(evaluation_set(version))

    def named_recordings(self, name: str | None) -> Recordings:
        """`final` is the newest final set. None is that, or else the last that was written to."""
        sets = {s.folder.name: s for s in self.all_recordings() if any(s.folder.glob("*.mcap"))}
        if name in (None, "final") and newest_final(sets):
            name = newest_final(sets)
        elif sets and name is None:
            name = max(sets, key=lambda other: sets[other].ended_at(len(sets[other]) - 1))
        if not sets:
            raise InputError(f"{self.path} has no recorded episode")
        if name not in sets:
            raise InputError(
                f"{self.path} has no recordings {str(name)[:64]!r}; it has {', '.join(sets)}"
            )
        return sets[name]

    def all_recordings(self) -> list[Recordings]:
        return [self.recordings(folder.name) for folder in sorted(self.path.glob("recordings/*"))]

    def recover(
        self, summarise: Callable[[Episode], EpisodeSummary | None], emit: events.Emit
    ) -> None:
        """Close any episode that a kill left open."""
        for recordings in self.all_recordings():
            while episode := recordings.recover(summarise):
                path = recordings.folder / f"{episode.index:06d}.mcap"
                kept = f"up to its last whole record, at frame {len(episode.frames)}"
                counts = episode.ending in TRIAL_ENDINGS
                what = "it had finished, and counts" if counts else "it does not count"
                emit(events.Warning(f"recovered {path} {kept}; {what}"))

    def scheduled_recordings(self) -> list[Recordings]:
        """The sets that a training run fills."""
        phases = (*EPISODE_PHASES, LATE)
        return [s for s in self.all_recordings() if phase_of(s.folder.name) in phases]

    def trials_of(self, version: int) -> list[EpisodeSummary]:
        """Its episodes without exploration: those measured first, then those at work."""
        sets = [s for s in self.all_recordings() if s.folder.name not in EXPLORING]
        return [s for one in sets for s in one.summaries() if s.version == version and s.is_trial]

    def checkpoints(self, config: LoggingConfig) -> Checkpoints:
        return Checkpoints(self._own(config.checkpoint_dir, "checkpoints"), self.path)

    def log_file(self, config: LoggingConfig) -> Path:
        return self._own(config.log_dir, "logs") / "run.log"

    def summarise(self, episode: Episode) -> EpisodeSummary | None:
        spec = self.spec()
        if spec is None:
            return None
        config = settings.validate(self.read_settings())
        measured = np.array(spec.residual_bound) > 0
        is_scored = bool(config.reward_model.path)
        return summarise_episode(episode, config.timing, spec.space, measured, is_scored)

    def _own(self, shared: str | None, default: str) -> Path:
        """Several runs may be pointed at one folder, so each takes a subfolder of it."""
        if not shared:
            return self.path / default
        return Path(shared, self._home().at(self.path, self.id).subfolder)


def newest_final(names: Iterable[str]) -> str | None:
    finals = (name for name in names if name.startswith("final-v"))
    return max(finals, key=lambda name: (len(name), name), default=None)


def unused_path(parent: Path, prefix: str) -> Path:
    """`parent/prefix-DATE-TIME`, with a number after it if that is taken."""
    stem = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(parent / name for name in names if not (parent / name).exists())
