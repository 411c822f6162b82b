"""A sequential test on pairs of trials, which may be looked at after every pair.

It bets on the head in each pair. Unless the head wins more often than it loses, the bettor's wealth
is a supermartingale, so by Ville's inequality it ever reaches 20 with a chance of at most 1 in 20.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

Outcome = Literal["better", "worse", "undecided"]

_CLEAR = 20.0  # times the first wealth, for an error of at most 5% in each direction
_STAKES = np.linspace(0.1, 0.9, 9)  # shares of the wealth; small ones find small gains


def decide(differences: Sequence[float]) -> Outcome:
    """Each difference is the head's score less the base's, in one pair. Only its sign counts."""
    wins = sum(difference > 0 for difference in differences)
    losses = sum(difference < 0 for difference in differences)
    if _is_clear(wins, losses):
        return "better"
    if _is_clear(losses, wins):
        return "worse"
    return "undecided"


def _is_clear(wins: int, losses: int) -> bool:
    log_wealth = wins * np.log1p(_STAKES) + losses * np.log1p(-_STAKES)
    return bool(np.logaddexp.reduce(log_wealth) >= np.log(_CLEAR * len(_STAKES)))
