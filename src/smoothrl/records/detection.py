"""What the success detector has said of an episode, and what it holds of the marks so far."""

from dataclasses import dataclass
from typing import Literal

# Why the operator is asked for a verdict.
Question = Literal["learning", "unsure", "spot check"]


@dataclass(frozen=True)
class Detection:
    """Of an episode that has just ended. Without a `question`, it is the verdict."""

    chance: float  # of success
    question: Question | None

    @property
    def success(self) -> bool:
        return self.chance > 0.5


@dataclass(frozen=True)
class DetectorState:
    """After a training episode."""

    is_trusted: bool  # it may act alone, in some task
    doubts: dict[int, float]  # by episode, the chance of success where it contradicts a mark
