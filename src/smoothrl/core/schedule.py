"""The Schedule seam: which episode a training run needs next, on one robot or on many."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from smoothrl.core.config import TrainConfig
from smoothrl.core.episode_summary import EpisodeSummary

OWN_NUMBERS = range(2**28, 2**29)  # for the episodes that an agent assigns itself while cut off
_LENGTH_MEMORY = 10  # episodes
_NEXT = {"base": "train", "train": "learning", "final": "done"}


def evaluation_set(version: int) -> str:
    return f"final-v{version}" if version else "base"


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
        return self.recordings.partition("-")[0]

    @property
    def is_own(self) -> bool:
        return self.number in OWN_NUMBERS


@dataclass
class Tally:
    """One set of recordings, in numbers."""

    count: int = 0
    trials: int = 0
    frames: int = 0
    inherited: int = 0
    length: float = 0.0  # of an episode, lately
    next_number: int = 0
    numbers: set[int | None] = field(default_factory=set)  # of the assignments that are done


class Schedule:
    """A pure state machine: starting, base, train, learning, final, done.

    The warm-up is the start of `train`. In `learning` the robots rest while the learner finishes.
    """

    def __init__(self, train: TrainConfig, trials: int) -> None:
        self._train, self._trials = train, trials
        self.phase, self.final_version, self._is_closed = "starting", 0, False
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.origins: set[str] = set()  # of every episode that it has counted

    @property
    def recordings(self) -> str | None:
        """The set that the robots are filling, if they are."""
        final = evaluation_set(self.final_version)
        return {"base": "base", "train": "train", "final": final}.get(self.phase)

    def add(self, recordings: str, summary: EpisodeSummary) -> None:
        """Count an episode that has just ended, or that a resumed run had already."""
        tally = self.tallies[recordings]
        tally.count, tally.trials = tally.count + 1, tally.trials + summary.is_trial
        tally.frames += summary.ticks * (not summary.inherited)
        tally.inherited += summary.inherited
        tally.length += (summary.ticks - tally.length) / min(tally.count, _LENGTH_MEMORY)
        tally.numbers.add(summary.assignment)
        if summary.number not in OWN_NUMBERS:
            tally.next_number = max(tally.next_number, summary.number + 1)
        self.origins.add(summary.origin)
        self._enter(self.phase)

    def start(self) -> None:
        """The learner is ready."""
        self._enter("base")

    def close_training(self) -> None:
        """No more training episodes will come."""
        self._is_closed = True
        self._enter(self.phase)

    def finish_learning(self, version: int) -> None:
        self.final_version = version
        self._enter("final")

    def left(self) -> int:
        """The episodes that this phase lacks, or about as many where training ends by frames."""
        if self.recordings is None or (self.phase == "train" and self._is_closed):
            return 0
        tally = self.tallies[self.recordings]
        if self.phase != "train":
            return self._trials - tally.trials
        if total := self._train.total_episodes(tally.inherited):
            return total - tally.trials
        return math.ceil(((self._train.total_timesteps or 0) - tally.frames) / max(1, tally.length))

    def assignment(self, number: int, canary: int | None = None) -> Assignment:
        """An episode of this phase."""
        assert self.recordings
        version = canary if self.phase == "train" else self.final_version
        done = self.tallies["train"]
        return Assignment(self.recordings, number, version, done.trials, done.frames)

    def _enter(self, phase: str) -> None:
        self.phase = phase
        while self.phase in _NEXT and self.left() <= 0:
            self.phase = _NEXT[self.phase]
