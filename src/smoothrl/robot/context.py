"""What a launcher gives the robot's role."""

from collections.abc import Callable
from dataclasses import dataclass

from smoothrl.core.protocols import Clock, RestartableChannel
from smoothrl.records.events import Emit
from smoothrl.run.commands import CommandState


@dataclass(frozen=True)
class RobotContext:
    """Its clock, its channels, and who commands and watches it."""

    clock: Clock
    inference: RestartableChannel
    learner: RestartableChannel | None
    emit: Emit  # progress, for whoever watches
    commands: CommandState
    env_index: int | None = None  # its number, if it shares its process with other simulations
    idle: Callable[[], None] | None = None  # how it waits there for an assignment

    @property
    def is_first(self) -> bool:
        """Simulations that share a process are all alike, so the first speaks for them."""
        return self.env_index in (None, 0)
