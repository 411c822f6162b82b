"""What a head settles once an episode, by how its earlier episodes ended: a linear bandit.

An episode's score is taken to be a sum, with a term for each option that it ran with. The tally
holds the sums of products from which Bayesian regression gives those terms.
"""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array

Prior = Mapping[str, Sequence[float]]  # what each option of each choice is expected to add

# The first option has the benefit of the doubt.
OPTIONS = {
    "imitation": (1.0, 0.5, 0.0),  # how far a command is pulled toward the clone's
    "actor": (1.0, 0.0),  # whether the actor corrects, and the critics choose among candidates
    # The scale of a base's input noise. From zero, a flow gives its most typical chunk, with no
    # scatter. But a base that is stuck may need its scatter to get free.
    "base_noise": (0.0, 1.0),
    "exploration": (0.2, 1.0),  # the share of `train.noise`
}

_AS_THE_BASE = {"imitation": 0.0, "actor": 0.0, "base_noise": 1.0}

# Terms are in standard deviations of the score, of which one is at most 50 points of success.
EXPECTED = {
    "imitation": (0.1, 0.05, 0.0),
    "actor": (0.05, 0.0),
    "base_noise": (0.1, 0.0),
    "exploration": (0.0, -0.4),
}
# With no clone, all is learned by trial, and noise is worth more. The actor's past also
# understates it, since it has learned since.
EXPECTED_BY_TRIAL = EXPECTED | {"actor": (0.6, 0.0), "exploration": (0.0, -0.1)}
# A clone that sees less than the base does is likely to overrule it with a worse guess.
EXPECTED_IF_BLIND = EXPECTED | {"imitation": (-0.7, -0.35, 0.0)}
_DOUBT = 0.35  # the standard deviation of each term about that
_BEARABLE = 0.1  # what exploring may cost, beside this share of the head's lead over the base:
_SPENT = 0.5
# The least and the greatest share of episodes with full noise, so that its cost stays known.
_RAREST = 0.1
_COMMONEST = 0.75
_KEPT = 0.5 ** (1 / 70)  # of an episode's weight with each later one, since the head changes

_TERMS = [(name, option) for name, options in OPTIONS.items() for option in options]


def empty_tally() -> Array:
    """Its rows and columns are a constant, then each option, and then the score."""
    return np.zeros((len(_TERMS) + 2,) * 2, np.float32)


def tallied(tally: Array, chosen: Mapping[str, float], score: float) -> Array:
    """With one more episode. A choice that it was not offered counts for all options alike."""
    shares = [
        chosen[name] == option if name in chosen else 1 / len(OPTIONS[name])
        for name, option in _TERMS
    ]
    row = np.array([1, *shares, score], np.float32)
    return np.float32(_KEPT) * tally + np.outer(row, row)


def best(tally: Array, names: Sequence[str], prior: Prior) -> dict[str, float]:
    return _highest(_posterior(tally, prior)[0], names)


def drawn(
    tally: Array, names: Sequence[str], prior: Prior, rng: np.random.Generator
) -> dict[str, float]:
    """For a training episode: each option as often as it is likely to be the best."""
    mean, covariance = _posterior(tally, prior)
    chosen = _highest(rng.multivariate_normal(mean, covariance, method="cholesky"), names)
    # Noise never wins, and yet the critics need it. So it comes as often as can be borne.
    quiet, full = OPTIONS["exploration"]
    worth = dict(zip(_TERMS, mean, strict=True))
    cost = worth["exploration", quiet] - worth["exploration", full]
    lead = sum(worth[name, chosen[name]] - worth[name, _AS_THE_BASE[name]] for name in names)
    bearable = _BEARABLE + _SPENT * max(lead, 0)
    share = np.clip(bearable / max(cost, bearable), _RAREST, _COMMONEST)
    return chosen | {"exploration": full if rng.random() < share else quiet}


def chance_of_gain(tally: Array, name: str) -> float:
    """The chance that a choice's first option does better than its last, by the evidence."""
    mean, covariance = _posterior(tally, EXPECTED)
    contrast = np.zeros(len(_TERMS))
    contrast[_TERMS.index((name, OPTIONS[name][0]))] = 1
    contrast[_TERMS.index((name, OPTIONS[name][-1]))] = -1
    return NormalDist().cdf(contrast @ mean / np.sqrt(contrast @ covariance @ contrast))


def _highest(terms: NDArray[Any], names: Sequence[str]) -> dict[str, float]:
    worth = dict(zip(_TERMS, terms, strict=True))
    return {name: max(OPTIONS[name], key=lambda option: worth[name, option]) for name in names}


def _posterior(tally: Array, prior: Prior) -> tuple[NDArray[Any], NDArray[Any]]:
    """The terms' mean and covariance."""
    sums = tally.astype(float)
    count, totals = sums[0, 0], sums[0, 1:]
    centred = sums[1:, 1:] - np.outer(totals, totals) / max(count, 1)
    variance = centred[-1, -1] / max(count, 1)
    # If all scores are alike but for rounding, no option has done better than another.
    is_varied = variance > 1e-5 * sums[-1, -1] / max(count, 1)
    evidence = centred[:-1, -1] / np.sqrt(variance) if is_varied else 0
    covariance = np.linalg.inv(centred[:-1, :-1] + np.eye(len(_TERMS)) / _DOUBT**2)
    expected = np.concatenate([prior[name] for name in OPTIONS])
    return covariance @ (evidence + expected / _DOUBT**2), covariance
