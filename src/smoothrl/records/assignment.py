"""One episode for a robot to run, and the names of the sets that episodes are recorded in."""

import re
from dataclasses import dataclass

OWN_NUMBERS = range(2**28, 2**29)  # for the episodes that an agent assigns itself while cut off

LATE = "late"  # the set of a fleet's training episodes that arrived once learning was over
EXPLORING = ("train", LATE)

# The phases of a training run in which robots work. run/schedule.py has their order.
EPISODE_PHASES = ("base", "train", "final")


def evaluation_set(version: int) -> str:
    return f"final-v{version}" if version else "base"


def pairs_set(version: int, is_sim: bool) -> str:
    """It has both sides of each pair, so that its name does not tell which is running."""
    return f"final-sim-pairs-v{version}" if is_sim else f"final-pairs-v{version}"


def is_pairs_set(recordings: str) -> bool:
    return recordings.startswith(("final-pairs-", "final-sim-pairs-"))


def blind_version(recordings: str) -> int | None:
    """The version that this set compares with the base, if it holds pairs on hardware."""
    found = re.fullmatch(r"final-pairs-v(\d+)", recordings)
    return int(found[1]) if found else None


def phase_of(recordings: str) -> str:
    """A set's name starts with its phase."""
    return recordings.partition("-")[0]


@dataclass(frozen=True)
class Assignment:
    """One episode for a robot to run."""

    recordings: str  # the set that it belongs to: base, train or final-vN
    number: int  # decides its start and its noise
    version: int | None = None  # None is whichever is current when it starts
    episodes: int = 0  # of training so far, which the noise falls with
    frames: int = 0  # of training so far

    @property
    def phase(self) -> str:
        return phase_of(self.recordings)

    @property
    def is_own(self) -> bool:
        return self.number in OWN_NUMBERS
