"""Whether training has stopped improving."""

from collections.abc import Sequence

import numpy as np

_LEAST = 40  # episodes of each task, since fewer show no trend
_MOST = 60  # episodes of each task, so that early gains stop counting
_WORTHWHILE = 0.1  # of the scores' range: a gain from one half to the next that is worth the time
_MARGIN = 2.0  # standard errors, which is wide because the test is tried after every episode


def has_levelled(scores: Sequence[float], floor: float, tasks: int = 1) -> bool:
    """The later half of the recent scores is above `floor`, and hardly above the earlier half.

    Scores that stay at the floor have not levelled: learning has yet to begin.
    """
    if len(scores) < _LEAST * tasks:
        return False
    recent = np.array(scores[-_MOST * tasks :])
    earlier, later = np.array_split(recent, 2)
    if later.mean() <= floor:
        return False
    error = np.sqrt(earlier.var() / len(earlier) + later.var() / len(later))
    gain = later.mean() - earlier.mean()
    return bool(gain + _MARGIN * error <= _WORTHWHILE * np.ptp(recent))
