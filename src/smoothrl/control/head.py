"""The seam between a head and whatever applies it: the control loop, or a server."""

from dataclasses import dataclass
from typing import Any, Protocol

from smoothrl.control.scheduler import Seam
from smoothrl.core.episode import Decision
from smoothrl.core.observation import Observation
from smoothrl.core.protocols import Array, Message
from smoothrl.core.spec import HeadSpec


@dataclass(frozen=True, eq=False)
class Proposal:
    """What the base has answered, and how that would follow what has run."""

    answer: Message  # `actions` (H, A), any `candidates` (N, H, A), `features` and `embeddings`
    observation: Observation  # that the base saw
    frame: int  # of that observation
    committed: Array | None  # (budget, A), as the base was told them
    seam: Seam | None  # None for an episode's first chunk
    earlier: Decision | None
    state: Array | None = None  # (S,), the newest. A server has none.
    rejoining: int = 0  # frames over which every dimension is smoothed, after a takeover
    legal: Any = None  # a discrete robot's mask


class Head(Protocol):
    """A head at work, for one episode at a time."""

    @property
    def spec(self) -> HeadSpec: ...

    @property
    def number(self) -> int:
        """Its version. 0 is the base alone."""

    @property
    def takes_candidates(self) -> bool:
        """Whether the base should sample several chunks for it."""

    @property
    def is_reactive(self) -> bool:
        """If so, it decides when a chunk's rows start, and `react` is called at each of them."""

    def decide(self, proposal: Proposal) -> Decision:
        """Which rows to run, with a correction for the execution region."""

    def react(self, row: int, state: Array) -> Array:
        """The correction (N, A) of the newest decision's rows from this one on."""

    def output(self, decision: Decision) -> Array:
        """What it would have made of a recorded decision, without noise, to compare versions."""
