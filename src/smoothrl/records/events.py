"""What a run tells its loggers, and the Logger seam. This module is `smoothrl.events`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from typing_extensions import dataclass_transform

from smoothrl.core.redaction import redact
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.score import Score

_Logger = TypeVar("_Logger", bound="Logger")


@dataclass_transform(frozen_default=True)
class Event:
    """Each subclass is a frozen dataclass. Later releases may add kinds and fields."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Text(Event):
    """A line for a person to read."""

    text: str

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, redact(value))


class Notice(Text):
    """Something ordinary has happened, such as a robot joining."""


class Warning(Text):
    """Something is doubtful, and the run goes on."""


class Prompt(Text):
    """The run waits for the operator, and this says what for."""


class CommandGiven(Text):
    """The operator has given a command, such as pause."""


class Alert(Text):
    """Something needs a person: a halt, a crash or a rollback."""

    traceback: str = ""


class StateChanged(Event):
    """The state, as `smoothrl status` names it."""

    state: str
    reason: str | None = None


class EpisodeEnded(Event):
    """`phase` is base, train or final in a training run, and otherwise trials or shadow."""

    phase: str
    summary: EpisodeSummary


class EpisodeScored(Event):
    """A reward model has judged an episode of the set `recordings`."""

    recordings: str
    score: Score


class EpisodeMarked(Event):
    """The operator has given a verdict to an episode of the set `recordings`, after its end."""

    recordings: str
    before: EpisodeSummary
    after: EpisodeSummary


class LearnerUpdated(Event):
    """The learner has taken in an episode."""

    updates: int
    learned: int  # the recordings that it has taken in
    replay: int  # transitions
    version: int  # the newest that it has published
    stale_episodes: int
    metrics: dict[str, float]  # the algorithm's own, such as its losses
    busy_sec: float  # since the last such event


class Metrics(Event):
    """Scalars to plot against `step`, which is the number of a training episode."""

    step: int
    scalars: dict[str, float]


class RunEnded(Event):
    """The last event. `outcome` is done, stopped (for safety), interrupted or failed."""

    outcome: str


Emit = Callable[[Event], None]


@dataclass(frozen=True)
class RunInfo:
    """What an entry of `logging.backends` is called with."""

    id: str
    folder: Path
    log_dir: Path
    config: dict[str, Any]  # every setting, as in the run's config.yaml, but for its secrets


class Logger:
    """It gets every event of a run in order, and ignores the kinds that it has no use for."""

    def __init__(self, run: RunInfo) -> None:
        """Called before anything moves. An exception here refuses the run."""

    def log(self, event: Event) -> None:
        """Called for each event."""

    def close(self) -> None:
        """Called once, however the run ends."""

    def __enter__(self: _Logger) -> _Logger:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
