"""What a head settles once an episode, by how its earlier episodes ended: a linear bandit.

An episode's score is taken to be a sum, with a term for each option that it ran with. The tally
holds the sums of products from which Bayesian regression gives those terms.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.algorithms.mlp import layers_of
from smoothrl.algorithms.residual.priors import NEUTRAL, TAUGHT, Prior
from smoothrl.core.protocols import Array
from smoothrl.records.spec import HeadSpec, Weights

Choices = dict[str, float]

# Of `train.noise`. A little noise costs in proportion, and teaches only by its square.
QUIET = 0.0
FULL_NOISE = 1.0
OPTIONS = {
    "imitation": (1.0, 0.5, 0.0),  # how far a command is pulled toward the clone's
    "actor": (1.0, 0.0),  # whether the actor corrects, and the critics choose among candidates
    # The scale of a base's sampling noise. A flow from zero noise, or the mean of several samples,
    # has no scatter. But a base that is stuck may need its scatter to get free.
    "base_noise": (0.0, 1.0),
    "exploration": (QUIET, FULL_NOISE),
}

# The options with which the robot does what the base alone would.
_AS_THE_BASE = {"imitation": 0.0, "actor": 0.0, "base_noise": 1.0, "exploration": QUIET}
# A whole pull cancels the base's scatter, so episodes with both would make that look harmless.
_HIDDEN_SCATTER = {"imitation": 1.0, "base_noise": 1.0}
_TERMS = [(name, option) for name, options in OPTIONS.items() for option in options]

_PRIOR_SPREAD = 0.35  # the standard deviation of each term about what is expected of it
_PROOF = 0.95  # the chance of a gain that counts as clear evidence
_CONTROL_SHARE = 0.3  # of an unproven option's turns, which go to the base instead
_BEARABLE_COST = 0.1  # of exploring, in standard deviations of the score: at most 5 points
_BEARABLE_TRIAL = 0.25  # likewise of a draw that is expected to lose, as few draws are
_SPENT_LEAD = 0.5  # the share of the head's lead over the base that exploring may cost as well
_LEAST_COST = 0.5  # of what the prior expects full noise to cost
_DOUBTFUL_ACTOR = (0.2, 0.5)  # its chances of helping, between which the noise dwindles
_SHARE_IN_DOUBT = 0.15  # of the episodes, the most that then have noise
_EASED_SHARE = 0.5  # of a leading clone's noisy episodes, since half a pull costs successes too
_WIDEST_SPREAD = 0.5  # the standard deviation of a success that comes half of the time
_HALF_LIFE = 70  # episodes, of an episode's weight in the tally, since the head changes


def offered(spec: HeadSpec, weights: Weights) -> list[str]:
    """The choices that a head with these weights has."""
    actor = layers_of(weights)
    has = {
        "imitation": "clone_linear" in weights,
        "actor": bool(actor) and actor[-1][0].any(),  # once it has learned
        "base_noise": spec.base.takes_noise or spec.base.may_be_averaged,
    }
    return [name for name, is_offered in has.items() if is_offered]


def as_weights(chosen: Choices) -> dict[str, Array]:
    """A version keeps what it deploys, so that it acts the same under any later priors."""
    return {f"choice.{name}": np.array([option], np.float32) for name, option in chosen.items()}


def stored(weights: Weights) -> Choices:
    keys = {name: f"choice.{name}" for name in OPTIONS}
    return {name: float(weights[key][0]) for name, key in keys.items() if key in weights}


def empty_tally() -> Array:
    """Its rows and columns are a constant, then each option, and then the score."""
    size = len(_TERMS) + 2
    return np.zeros((size, size), np.float32)


def tallied(tally: Array, chosen: Mapping[str, float], score: float) -> Array:
    """With one more episode. A choice that it was not offered counts for all options alike."""
    shares = [
        chosen[name] == option if name in chosen else 1 / len(OPTIONS[name])
        for name, option in _TERMS
    ]
    row = np.array([1, *shares, score], np.float32)
    return np.float32(0.5 ** (1 / _HALF_LIFE)) * tally + np.outer(row, row)


def best(tally: Array, names: Sequence[str], prior: Prior) -> Choices:
    """For evaluation and deployment."""
    mean, covariance = _posterior(tally, prior)
    chosen = _highest(mean, names)
    for name in _unproven(chosen, prior, mean, covariance):
        chosen[name] = _AS_THE_BASE[name]
    return chosen


def drawn(tally: Array, names: Sequence[str], prior: Prior, rng: np.random.Generator) -> Choices:
    """For a training episode: each option as often as it is likely to be the best."""
    mean, covariance = _posterior(tally, prior)
    chosen = _highest(rng.multivariate_normal(mean, covariance, method="cholesky"), names)
    # A likely winner would have its rival so seldom that it might never be proven.
    for name in _unproven(chosen, prior, mean, covariance):
        if rng.random() < _CONTROL_SHARE:
            chosen[name] = _AS_THE_BASE[name]
    # What is expected to do worse than the base is tried only as often as can be borne.
    if rng.random() * -_lead(chosen, mean, covariance).mean > _BEARABLE_TRIAL:
        chosen = best(tally, names, prior)
    measured_cost = -_lead({"exploration": FULL_NOISE}, mean, covariance).mean
    is_noisy = rng.random() < _noise_share(tally, chosen, prior, measured_cost)
    return chosen | {"exploration": FULL_NOISE if is_noisy else QUIET}


def with_room_for_noise(chosen: Choices, rng: np.random.Generator) -> Choices:
    """For a head whose whole pull leads the robot, and so would cancel the noise.

    A clone that always led would only imitate itself, and never learn the scenes that it fails in.
    """
    if chosen.get("imitation") != 1 or chosen["exploration"] == QUIET:
        return chosen
    if rng.random() < _EASED_SHARE:
        return chosen | {"imitation": 0.5}
    return chosen | {"exploration": QUIET}


def chance_that_actor_helps(tally: Array) -> float:
    """By the evidence, with a prior that hardly leans."""
    return 1 - _lead({"actor": 1.0}, *_posterior(tally, TAUGHT)).cdf(0)


def _noise_share(tally: Array, chosen: Choices, prior: Prior, measured_cost: float) -> float:
    """Noise never wins, and yet the critics need it. So it comes as often as can be borne.

    A few unlucky quiet episodes must not make it look free, nor a hoped-for lead pay for it.
    """
    quiet, full = prior.expected["exploration"]
    cost = min(max(measured_cost, _LEAST_COST * (quiet - full)), _at_stake(tally))
    lead = _lead(chosen, *_posterior(tally, NEUTRAL))
    bearable = _BEARABLE_COST + _SPENT_LEAD * max(lead.mean - lead.stdev, 0)
    least, most = prior.noise_shares
    if "imitation" in chosen or not prior.is_patient:
        # The noise is for the actor. It also blurs the clone's examples, and hides what that gains.
        most = np.interp(chance_that_actor_helps(tally), _DOUBTFUL_ACTOR, (_SHARE_IN_DOUBT, most))
    return float(np.clip(bearable / max(cost, bearable), least, most))


def _at_stake(tally: Array) -> float:
    """The most that noise can cost. Where the quiet episodes all fail, that is nothing."""
    is_success_rate = np.isclose(tally[-1, -1], tally[0, -1])  # each score is its own square
    if not is_success_rate:
        return np.inf
    quiet = tally[1 + _TERMS.index(("exploration", QUIET))]
    return float((quiet[-1] + 0.5) / (quiet[0] + 1) / _WIDEST_SPREAD)


def _unproven(
    chosen: Choices, prior: Prior, mean: NDArray[Any], covariance: NDArray[Any]
) -> list[str]:
    """The choices that need proof, and whose chosen option has none yet."""
    return [
        name
        for name in prior.needs_proof
        if chosen.get(name, _AS_THE_BASE[name]) != _AS_THE_BASE[name]
        and _lead({name: chosen[name]}, mean, covariance).cdf(0) > 1 - _PROOF
    ]


def _lead(chosen: Choices, mean: NDArray[Any], covariance: NDArray[Any]) -> NormalDist:
    """What these options add to the score, over the base's."""
    contrast = np.zeros(len(_TERMS))
    for name, option in chosen.items():
        contrast[_TERMS.index((name, option))] += 1
        contrast[_TERMS.index((name, _AS_THE_BASE[name]))] -= 1
    return NormalDist(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))


def _highest(terms: NDArray[Any], names: Sequence[str]) -> Choices:
    worth = dict(zip(_TERMS, terms, strict=True))
    rows = product(*(OPTIONS[name] for name in names))
    offered = [dict(zip(names, row, strict=True)) for row in rows]
    telling = [each for each in offered if not each.items() >= _HIDDEN_SCATTER.items()]
    return max(telling, key=lambda each: sum(worth[term] for term in each.items()))


def _posterior(tally: Array, prior: Prior) -> tuple[NDArray[Any], NDArray[Any]]:
    """The terms' mean and covariance."""
    sums = tally.astype(float)
    count = max(sums[0, 0], 1)
    totals = sums[0, 1:]
    centred = sums[1:, 1:] - np.outer(totals, totals) / count
    variance = centred[-1, -1] / count
    # If all scores are alike but for rounding, no option has done better than another.
    is_varied = variance > 1e-5 * sums[-1, -1] / count
    evidence = centred[:-1, -1] / np.sqrt(variance) if is_varied else 0
    covariance = np.linalg.inv(centred[:-1, :-1] + np.eye(len(_TERMS)) / _PRIOR_SPREAD**2)
    expected = np.concatenate([prior.expected[name] for name in OPTIONS])
    return covariance @ (evidence + expected / _PRIOR_SPREAD**2), covariance
