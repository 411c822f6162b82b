"""Whether a change of version has made the robot worse. docs/operating.md explains the test."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

_Scores = NDArray[np.float64]

BASELINE = 100  # the most episodes before a change that it is compared with
TRUSTED_AFTER = 20  # the episodes of its own, without suspicion, that make a version good
DEFAULT_DROP = 0.2  # for a canary and the last good version, where automatic rollback is off
_LEAST_BEFORE = 10  # episodes, since fewer give no rate to compare with
_LEAST_AFTER = 4  # episodes, since a shorter run of failures is common luck
_MEMORY = 200  # episodes: a whole baseline, and as many after it
_LARGE_CHANGE = 0.1  # of the residual bound, from which a change has its full weight
_LEAST_WEIGHT = 1e-4  # so that a change which seems to move nothing can still be found out
_ODDS = 4.0  # of harm to none, at which the robot goes back
_PLAIN_ODDS = 10 * _ODDS  # for ending a comparison early, which is tried after every episode
_RATES = (np.arange(50) + 0.5) / 50  # the success rates that the odds are summed over
_UNUSUALLY_LOW = 0.1  # the quantile of the earlier returns under which one counts as a failure
# What a harmful change leaves of the rate, as shares of the most that `drop` lets it leave.
_SHARES_LEFT = np.linspace(0.4, 1, 5)[:, None]


@dataclass(frozen=True)
class Regression:
    """A fall in score, and the change of version that it is put down to."""

    before: float  # mean scores
    after: float
    episodes: int  # since the change
    version: int  # that the change was to


@dataclass(frozen=True)
class _Trial:
    version: int
    score: float
    weight: float  # how much was at stake in the change just before it; 0 if there was none
    episode: int | None  # its number, if its verdict may change


@dataclass(frozen=True)
class _Suspect:
    """A recent change of version."""

    start: int  # its first trial
    weight: float
    odds: float  # that it did harm


class RegressionTest:
    """Weighs "it got worse at one of the recent changes" against "it is as it was".

    A score is 0 or 1 for success, or else a return. A change weighs by how far it moved the
    head's output. So one large step is suspected early, and the hundreds of small ones that
    learning takes do not add up to a false alarm.
    """

    def __init__(self) -> None:
        self._trials: deque[_Trial] = deque(maxlen=_MEMORY)
        self._settled = 0  # the trials at the start that no longer count as recent

    @property
    def last_version(self) -> int | None:
        return self._trials[-1].version if self._trials else None

    def add(
        self, version: int, score: float, change: float = 1.0, episode: int | None = None
    ) -> None:
        """`change` is the RMS distance from the last version's output, in units of the bound."""
        weight = 0.0
        if self.last_version not in (None, version):
            weight = min(1.0, max(_LEAST_WEIGHT, (change / _LARGE_CHANGE) ** 2))
        if len(self._trials) == _MEMORY:  # the oldest is about to drop out
            self._settled = max(0, self._settled - 1)
        self._trials.append(_Trial(version, score, weight, episode))

    def amend(self, episode: int, score: float | None) -> None:
        """Give an episode another score, or with None take it out."""
        trials = self._trials
        position = next((i for i, trial in enumerate(trials) if trial.episode == episode), None)
        if position is None:
            return
        if score is not None:
            trials[position] = replace(trials[position], score=score)
            return
        weight = trials[position].weight
        del trials[position]
        if position < self._settled:
            self._settled -= 1
        if position < len(trials):  # the change of version now comes before the next one
            trials[position] = replace(
                trials[position], weight=max(weight, trials[position].weight)
            )

    def regression(self, drop: float, tasks: int = 1) -> Regression | None:
        """A drop with enough evidence. Its episodes are forgotten, for the robot goes back.

        The test of one of several `tasks` needs more, since each of them may raise a false alarm.
        """
        suspects = self._suspects(drop)
        if sum(suspect.weight * suspect.odds for suspect in suspects) < _ODDS * tasks:
            return None
        start = max(suspects, key=lambda suspect: suspect.weight * suspect.odds).start
        before, after = _split(self._scores(), start)
        if len(after) < _LEAST_AFTER or not is_worse(after.mean(), before.mean(), drop):
            return None
        version = self._trials[start].version
        for _ in after:
            self._trials.pop()
        return Regression(float(before.mean()), float(after.mean()), len(after), version)

    def forget_from(self, version: int) -> None:
        """The latest episodes of this version and later ones, from which the robot goes back."""
        while self._trials and self._trials[-1].version >= version:
            self._trials.pop()
        self._settled = min(self._settled, len(self._trials))

    def trusted(self, drop: float) -> int | None:
        """A version that has itself run for long enough, with no sign of a drop up to it.

        The changes up to it are no longer suspected, even if it ran too briefly to be trusted.
        """
        position = len(self._trials) - TRUSTED_AFTER
        if position < self._settled:
            return None
        if any(suspect.odds > 1 for suspect in self._suspects(drop) if suspect.start <= position):
            return None
        self._settled = position + 1
        version = self._trials[position].version
        own = sum(trial.version == version for trial in self._trials)
        return version if own >= TRUSTED_AFTER else None

    def mean_score(self, version: int) -> float | None:
        """None unless it remembers enough of that version's episodes."""
        own = [trial.score for trial in self._trials if trial.version == version]
        return float(np.mean(own)) if len(own) >= _LEAST_BEFORE else None

    def _suspects(self, drop: float) -> list[_Suspect]:
        scores = self._scores()
        return [
            _Suspect(start, trial.weight, _odds(*_split(scores, start), drop))
            for start, trial in enumerate(self._trials)
            if trial.weight and start >= max(self._settled, _LEAST_BEFORE)
        ]

    def _scores(self) -> _Scores:
        return np.array([trial.score for trial in self._trials])


def _split(scores: _Scores, start: int) -> tuple[_Scores, _Scores]:
    return scores[max(0, start - BASELINE) : start], scores[start:]


def is_plainly_worse(scores: list[float], baseline: list[float], drop: float) -> bool:
    """With so much evidence that more episodes would only be wasted."""
    if len(baseline) < _LEAST_BEFORE or len(scores) < _LEAST_AFTER:
        return False
    before = np.array(baseline[-BASELINE:])
    after = np.array(scores[-BASELINE:])
    return is_worse(after.mean(), before.mean(), drop) and _odds(before, after, drop) >= _PLAIN_ODDS


def is_worse(score: float, baseline: float, drop: float) -> bool:
    return score < baseline and score <= baseline - drop * abs(baseline)


def _odds(before: _Scores, after: _Scores, drop: float) -> float:
    """The Bayes factor of a rate that fell by `drop` or more, over one that stayed.

    It is discounted where the rate was low, since there is less to lose and the count is noisier.
    """
    is_binary = ((before == 0) | (before == 1)).all()
    bar = 1 if is_binary else np.quantile(before, _UNUSUALLY_LOW)

    def likelihood(scores: _Scores, rates: _Scores) -> _Scores:
        passed = int((scores >= bar).sum())
        return rates**passed * (1 - rates) ** (len(scores) - passed)

    prior = likelihood(before, _RATES)
    kept = _SHARES_LEFT * (1 - drop)
    fell = likelihood(after, kept * _RATES).mean(axis=0)
    return float(prior @ (_RATES**2 * fell) / (prior @ likelihood(after, _RATES)))
