"""The plan in minutes: when training gives way to the trials, and how many of those fit."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from smoothrl.config.schema import Config
from smoothrl.control.plateau import has_levelled
from smoothrl.core.errors import DiskFull
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.run.schedule import Schedule
from smoothrl.run.verdict import Finding
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.sitting import Sitting, read_sitting, write_sitting

_PACED_OVER = 20  # episodes, enough to even out their lengths
_LONGEST_WAIT_SEC = 300.0  # between two episodes; in a longer one the operator has left
_OVERNIGHT_SEC = 6 * 3600.0  # without an episode, after which the minutes start anew
_SPARE_TURNS = 3  # kept back, for the learner's last updates and a trial that is repeated
_TRIALS_SHARE = 0.5  # of the minutes, which is the most that is kept for the trials
_PAIRS_TO_GIVE_UP = 10  # after which a head that is not ahead is better trained than tried
_LEAST_RETRAINING = 10  # episodes, since fewer would hardly change the head


class Timetable:
    """It counts the operator's time, which `clock` gives without the pauses.

    Without `train.minutes` it only notes where each sitting on hardware begins.
    """

    def __init__(
        self, run: RunFolder, config: Config, schedule: Schedule, clock: Callable[[], float]
    ) -> None:
        self._run = run
        self._config = config
        self._schedule = schedule
        self._clock = clock
        self._counted_until = clock()
        self._turns: deque[float] = deque(maxlen=_PACED_OVER)
        self._is_first_turn = True  # which includes the start-up
        self._base_turn_sec = 0.0
        self._budget_sec = 60 * (config.train.minutes or math.inf)
        self.has_minutes = config.train.minutes is not None
        self._sitting = self._taken_up(read_sitting(run))

    def _taken_up(self, stored: Sitting) -> Sitting:
        if stored.is_over or not stored.updated_unix_sec:
            return Sitting(episodes_before=self._schedule.tallies["train"].trials)
        if time.time() - stored.updated_unix_sec > _OVERNIGHT_SEC:
            stored.seconds = 0.0
        return stored

    def add(self, recordings: str, summary: EpisodeSummary) -> None:
        """An episode has just ended."""
        now = self._clock()
        turn_sec = min(now - self._counted_until, summary.seconds + _LONGEST_WAIT_SEC)
        self._counted_until = now
        self._sitting.seconds += turn_sec
        if summary.is_trial and not self._is_first_turn:
            self._turns.append(turn_sec)
            self._sitting.turn_sec = _usual(list(self._turns))
        self._is_first_turn = False
        if recordings == "base":
            self._base_turn_sec = self._sitting.turn_sec

    def save(self) -> None:
        if self._config.environment.sim and not self.has_minutes:
            return
        self._sitting.is_over = self._schedule.phase == "done"
        self._sitting.updated_unix_sec = time.time()
        with suppress(DiskFull):  # which stops the next episode
            write_sitting(self._run, self._sitting)

    def episodes_left(self) -> int:
        """Of training, by `train.episodes`. Trials that decided nothing count among those."""
        return self._schedule.training_left() - self._sitting.spent_trials

    def training_left(self) -> int:
        """The episodes that leave time for the trials."""
        trials = self._config.eval.episodes * (2 if self._schedule.is_paired else 1)
        # A simulation's trials are quicker than its training, where learning takes turns.
        trials_sec = trials * (self._base_turn_sec or self._sitting.turn_sec)
        kept_sec = trials_sec + _SPARE_TURNS * self._sitting.turn_sec
        kept_sec = min(kept_sec, _TRIALS_SHARE * self._budget_sec)
        return int(min(self.episodes_left(), self._turns_before(kept_sec)))

    def pairs_that_fit(self) -> float:
        return self._turns_before(0.0) / 2

    def may_end_early(self, tasks: int) -> bool:
        """Training has stopped improving, and no comparison of this sitting has failed."""
        config = self._config
        has_pairs = self._schedule.is_paired and config.eval.episodes > 0
        if self._sitting.spent_trials or not has_pairs:
            return False
        trials = [row for row in self._run.training.summaries() if row.is_trial]
        first = max(self._sitting.episodes_before, config.train.warmup_episodes)
        scores = self._scores([row for row in trials[first:] if row.version])
        of_base = self._scores([row for row in trials if not row.version])
        lowest = 0.0 if config.train.reward == "success" else -math.inf
        return has_levelled(scores, statistics.fmean(of_base or [lowest]), tasks)

    def goes_back_to_training(self, finding: Finding) -> bool:
        """Whether these early pairs speak against the head, with room left for a better one."""
        is_hopeless = finding.is_behind and finding.pairs >= _PAIRS_TO_GIVE_UP
        if not (is_hopeless or finding.verdict == "worse"):
            return False
        trials = 2 * finding.pairs
        if min(self.episodes_left() - trials, self.training_left()) < _LEAST_RETRAINING:
            return False
        self._sitting.spent_trials = trials
        return True

    def _turns_before(self, kept_sec: float) -> float:
        left_sec = self._budget_sec - self._sitting.seconds - kept_sec
        if left_sec <= 0:
            return 0.0
        return left_sec / self._sitting.turn_sec if self._sitting.turn_sec else math.inf

    def _scores(self, trials: list[EpisodeSummary]) -> list[float]:
        by_success = self._config.train.reward == "success"
        own = [row for row in trials if row.has_outcome and not (row.human_ticks or row.inherited)]
        return [float(row.success) if by_success else row.env_return for row in own]


def _usual(turns_sec: list[float]) -> float:
    """The mean without the longest, which may have held a break."""
    return statistics.fmean(sorted(turns_sec)[:-1] or turns_sec)
