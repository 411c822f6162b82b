"""How the episodes of a run are shared out among its robots."""

from dataclasses import dataclass

OWN_NUMBERS = range(2**28, 2**29)  # for the tickets that a robot writes itself while it is cut off


@dataclass(frozen=True)
class Assignment:
    """Leave to run one episode."""

    recordings: str  # the set that it belongs to: base, train or final-vN
    number: int  # decides its start and its noise
    version: int | None = None  # None is whichever is current when it starts
    episodes: int = 0  # of training so far, which the noise falls with
    frames: int = 0  # likewise

    @property
    def phase(self) -> str:
        return self.recordings.partition("-")[0]

    @property
    def is_own(self) -> bool:
        return self.number in OWN_NUMBERS
