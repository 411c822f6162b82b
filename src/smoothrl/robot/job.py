"""What the robot is to do, and what a launcher gives it to do that with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from smoothrl.algorithms import mlp
from smoothrl.core.config import Config
from smoothrl.core.events import Emit
from smoothrl.core.protocols import Clock, Message, RestartableChannel
from smoothrl.robot.commands import CommandState
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import LATE, RunFolder


@dataclass(frozen=True)
class Trials:
    """Episodes of one head version, without noise or learning."""

    recordings: str  # the name of the set in the run folder
    version: int | None  # None follows the registry
    episodes: int | None  # None is until stopped
    seed: int
    shadow: bool = False
    is_deployed: bool = False  # at work, and not being measured: its results are monitored
    while_current: bool = False  # another version would need another base, so a release ends them

    @property
    def phase(self) -> str:
        return "shadow" if self.shadow else "trials"


@dataclass(frozen=True)
class Job:
    """A training run, unless `trials` or `check` says otherwise."""

    config: Config
    run: RunFolder
    trials: Trials | None = None
    check: bool = False
    accepts_changes: bool = False  # of the robot or the base, since its head was trained
    checkpoint: Path | None = None  # to resume from, in place of the newest
    auto_resume: bool = False  # after SIGTERM, a scheduler starts it again. Only for the launcher.
    robot: str = ""  # its name, if it trains as a fleet's agent. `run` is then its own folder.
    heads: Path | None = None  # the folder with the registry, if that is not `run`
    # The robot and the base, or what makes them, where Python gave them. They stay in this process.
    env: Any = None
    base: Any = None
    peers: Message = field(default_factory=dict)  # how a worker or a replica finds its peers

    @property
    def learns(self) -> bool:
        return not (self.trials or self.check)

    @property
    def moves(self) -> bool:
        return not (self.check or (self.trials and self.trials.shadow))

    @property
    def is_at_work(self) -> bool:
        """Training or deployed, as against being checked or measured."""
        return self.moves and (self.trials is None or self.trials.is_deployed)

    @property
    def is_scored(self) -> bool:
        return self.moves and bool(self.config.reward_model.path)

    def recordings(self) -> list[Recordings]:
        """The sets that it writes to."""
        if self.trials:
            return [self.run.recordings(self.trials.recordings)]
        return [s for s in self.run.scheduled_recordings() if s.folder.name != LATE]

    def to_message(self) -> Message:
        paths = {"run": str(self.run.path), "checkpoint": self.checkpoint and str(self.checkpoint)}
        nested = {"config": self.config.to_message(), "trials": self.trials and vars(self.trials)}
        plain = {key: getattr(self, key) for key in ("check", "accepts_changes", "robot", "peers")}
        return plain | paths | nested

    @classmethod
    def from_message(cls, message: Message) -> "Job":
        kinds: Message = {"config": Config.model_validate, "run": lambda p: RunFolder(Path(p))}
        kinds |= {"checkpoint": Path, "trials": lambda trials: Trials(**trials)}
        return cls(**message | {k: make(message[k]) for k, make in kinds.items() if message[k]})


@dataclass(frozen=True)
class RobotContext:
    """What a launcher gives the robot's role."""

    clock: Clock
    inference: RestartableChannel
    learner: RestartableChannel | None
    emit: Emit  # progress, for whoever watches
    commands: CommandState
    env_index: int | None = None  # its number, if it shares its process with other simulations
    idle: Callable[[], None] | None = None  # how it waits there for an assignment
    forward: mlp.Forward | None = None  # and how it runs its head's network in their batch
