"""The Schedule seam: which episode a training run needs next, on one robot or on many."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from smoothrl.config.schema import TrainConfig
from smoothrl.records.assignment import OWN_NUMBERS, Assignment, evaluation_set, pairs_set
from smoothrl.records.episode_summary import EpisodeSummary

# In `starting` and `learning` the robots rest, and wait for the learner. The warm-up is the start
# of `train`. To add a phase in which they work, list it here and in EPISODE_PHASES, say in
# Schedule which set it fills and with which version, and give it a title in monitoring/progress.py.
PHASES = ("starting", "base", "train", "learning", "final", "done")

_LENGTH_MEMORY = 10  # episodes in the average, since their length changes as the head learns


@dataclass
class Tally:
    """One set of recordings, in numbers."""

    count: int = 0
    trials: int = 0
    frames: int = 0  # of this run's own episodes
    inherited: int = 0
    length: float = 0.0  # of an episode, lately
    next_number: int = 0
    numbers: set[int | None] = field(default_factory=set)  # of the assignments that are done

    def add(self, summary: EpisodeSummary) -> None:
        self.count += 1
        if summary.is_trial:
            self.trials += 1
        if summary.inherited:
            self.inherited += 1
        else:
            self.frames += summary.ticks
        self.length += (summary.ticks - self.length) / min(self.count, _LENGTH_MEMORY)
        self.numbers.add(summary.assignment)
        if summary.number not in OWN_NUMBERS:
            self.next_number = max(self.next_number, summary.number + 1)


class Schedule:
    """A pure state machine that goes through PHASES. One with episodes ends when it has enough."""

    def __init__(self, train: TrainConfig, trials: int, is_paired: bool = False) -> None:
        """With `is_paired`, the base's trials are among the final ones, until `close_pairs`."""
        self.is_paired = is_paired
        self._train = train
        self._trials = trials  # of each evaluation
        self._is_closed = False
        self.phase = PHASES[0]
        self.final_version = 0
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)  # by set
        self.origins: set[str] = set()  # of every episode that it has counted

    @property
    def recordings(self) -> str | None:
        """The set that the robots are filling, if they are."""
        sets = {"base": "base", "train": "train", "final": evaluation_set(self.final_version)}
        if self.is_paired:
            sets["final"] = pairs_set(self.final_version, is_sim=False)
        return sets.get(self.phase)

    @property
    def is_past_training(self) -> bool:
        return PHASES.index(self.phase) > PHASES.index("train")

    @property
    def needs_learner(self) -> bool:
        """Afterwards, one that is restarted is left idle, so that the final version stays final."""
        return PHASES.index(self.phase) <= PHASES.index("learning")

    def assignment(self, number: int, canary: int | None = None) -> Assignment:
        """An episode of this phase."""
        assert self.recordings
        versions = {"base": 0, "train": canary, "final": self.final_version}
        done = self.tallies["train"]
        return Assignment(self.recordings, number, versions[self.phase], done.trials, done.frames)

    def left(self) -> int:
        """The episodes that this phase lacks, or about as many where training ends by frames."""
        if self.recordings is None:
            return 0
        tally = self.tallies[self.recordings]
        if self.is_paired and self.phase != "train":
            has_pairs = self.phase == "final" and self.final_version
            return self._trials if has_pairs else 0
        if self.phase != "train":
            return self._trials - tally.trials
        return 0 if self._is_closed else self.training_left()

    def training_left(self) -> int:
        """By the config's length, even once training has been closed."""
        tally = self.tallies["train"]
        if total := self._train.total_episodes(tally.inherited):
            return total - tally.trials
        frames_left = (self._train.total_timesteps or 0) - tally.frames
        return math.ceil(frames_left / max(1, tally.length))

    def add(self, recordings: str, summary: EpisodeSummary) -> None:
        """Count an episode that has just ended, or that a resumed run had already."""
        self.tallies[recordings].add(summary)
        self.origins.add(summary.origin)
        self._leave_full_phases()

    def recount(self, trials: int) -> None:
        """Training has this many, now that an episode has been discarded or taken back."""
        self.tallies["train"].trials = trials
        self._leave_full_phases()

    def start(self) -> None:
        """The learner is ready."""
        self._leave_phase()
        self._leave_full_phases()

    def close_training(self) -> None:
        """No more training episodes will come."""
        self._is_closed = True
        self._leave_full_phases()

    def reopen_training(self) -> None:
        """The trials of a head that had stopped improving have not shown it to be better."""
        assert self.phase == "final"
        self._is_closed = False
        self.phase = "train"

    def finish_learning(self, version: int) -> None:
        """The learner has published its last version, and this one is to be evaluated."""
        self.final_version = version
        self._leave_phase()
        self._leave_full_phases()

    def close_pairs(self) -> None:
        """The answer is clear, or there are pairs enough."""
        assert self.phase == "final"
        self._leave_phase()

    def _leave_full_phases(self) -> None:
        while self.recordings and self.left() <= 0:
            self._leave_phase()

    def _leave_phase(self) -> None:
        self.phase = PHASES[PHASES.index(self.phase) + 1]
