"""What the learner knows of one agent or worker."""

import time
from dataclasses import dataclass, field

from smoothrl.core.protocols import Message
from smoothrl.records.signals import RunCommand

RESTING = ("paused", "pausing", "halted", "estopped")


@dataclass(eq=False)
class AgentState:
    id: str
    name: str
    robots: int = 1
    is_paced: bool = False  # it is on the virtual clock, and can wait for the learner
    device: Message = field(default_factory=dict)
    link: str = "connected"  # or "cut off", or "left"
    held: set[tuple[str, int]] = field(default_factory=set)  # assignments that owe episodes
    report: Message = field(default_factory=lambda: {"state": "starting", "reason": None})
    missed: RunCommand | None = None  # a pause of its own, which came while it was cut off
    watched_until: float = 0.0  # a dashboard wants its pictures until then
    episodes: int = 0
    version: int | None = None
    heard_at: float = field(default_factory=time.monotonic)

    @property
    def is_connected(self) -> bool:
        return self.link == "connected"

    @property
    def is_working(self) -> bool:
        return self.is_connected and self.report["state"] not in RESTING

    def status(self) -> Message:
        return {
            **{key: getattr(self, key) for key in ("name", "robots", "episodes", "version")},
            "spooled": 0,
            **self.report,
            **({} if self.is_connected else {"state": self.link, "reason": None}),
            "heartbeat_age_sec": round(time.monotonic() - self.heard_at, 2),
            "device": self.device,
        }
