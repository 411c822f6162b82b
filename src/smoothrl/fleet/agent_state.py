"""What the learner knows of one agent or worker."""

import time
from dataclasses import dataclass, field
from typing import Literal

from smoothrl.core.protocols import Message
from smoothrl.fleet.protocol import AssignmentKey, Command, Device, Scene

RESTING = ("paused", "pausing", "halted", "estopped")

Link = Literal["connected", "cut off", "left"]


@dataclass(eq=False)
class AgentState:
    """It outlasts a connection, so that an agent which comes back is known again."""

    id: str
    name: str
    robots: int = 1
    is_paced: bool = False  # it is on the virtual clock, and can wait for the learner
    device: Device = field(default_factory=dict)
    link: Link = "connected"
    heard_at: float = field(default_factory=time.monotonic)
    owed: Command | None = None  # a pause that it has not confirmed, and gets again on its return
    watched_until: float = 0.0  # a dashboard wants its pictures until then
    episodes: int = 0  # that have arrived

    # As it last reported.
    held: set[AssignmentKey] = field(default_factory=set)  # assignments that owe episodes
    state: str = "starting"
    reason: str | None = None
    spooled: int = 0
    version: int | None = None  # of the episode that it started last
    scene: Scene = field(default_factory=Scene)

    @property
    def is_connected(self) -> bool:
        return self.link == "connected"

    @property
    def is_working(self) -> bool:
        return self.is_connected and self.state not in RESTING

    def numbers_in(self, recordings: str) -> set[int]:
        """Of the assignments that it holds for this set."""
        return {number for name, number in self.held if name == recordings}

    def status(self) -> Message:
        """Its entry in `smoothrl status`."""
        return {
            "name": self.name,
            "robots": self.robots,
            "episodes": self.episodes,
            "version": self.version,
            "spooled": self.spooled,
            "state": self.state if self.is_connected else self.link,
            "reason": self._shown_reason(),
            "heartbeat_age_sec": round(time.monotonic() - self.heard_at, 2),
            "device": self.device,
            "scene": self.scene.to_message(),
        }

    def _shown_reason(self) -> str | None:
        if self.is_connected:
            return self.reason
        if self.owed and self.link == "cut off":
            return "it may still be moving, and will pause when it is back"
        return None
