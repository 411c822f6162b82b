"""A classifier's second stage. It weighs the robot's last state, and the operator's verdicts.

A head can find failures that look like successes. They seldom end in a success's state too.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array, Mask
from smoothrl.rewards.logistic import FOLDS, balance, folds, sigmoid, solve

_MOST_VERDICTS = 200  # the newest
_MOST_STATE = 512  # numbers
_VERDICT_WEIGHT = 5.0  # in episodes of the training set, since it is of this very head
_TIGHTEST = 0.01  # of a number's variance: successes are taken to vary by at least this much
_PRIOR = 4.0  # the variance of each term, in logits
_SURE = 0.9  # the probability of either outcome, above which no verdict is wanted
_USUAL = 0.95  # the share of known successes whose state is no surprise


@dataclass(frozen=True)
class Ending:
    """How an episode ended, as the classifier saw it."""

    logit: float  # from the pictures alone
    state: Array
    features: Array


class Refit:
    """A correction to the classifier's logit, fitted again whenever a verdict has come."""

    def __init__(self, logits: Array, states: Array, labels: Mask) -> None:
        """Of the training set, which may be empty. Each logit is from a fit without it."""
        self._logits = logits
        self._labels = labels
        self._states = states if states.shape[1] <= _MOST_STATE else states[:, :0]
        self._verdicts: dict[Hashable, tuple[Ending, bool]] = {}  # the oldest first
        self._is_fitted = False

    @property
    def has_training_set(self) -> bool:
        return bool(len(self._labels))

    def add(self, ending: Ending, success: bool, key: Hashable = None) -> None:
        """`key` names its episode, if the verdict may have to be taken back."""
        self._verdicts[key or object()] = (ending, success)
        if len(self._verdicts) > _MOST_VERDICTS:
            self.forget(next(iter(self._verdicts)))
        self._is_fitted = False

    def forget(self, key: Hashable) -> None:
        self._verdicts.pop(key, None)
        self._is_fitted = False

    def judge(self, ending: Ending) -> tuple[float, bool]:
        """The probability of success, and whether it is unsure of that."""
        if not self._is_fitted:
            self._fit()
        surprise = self._surprise(ending.state[None])[0] if self._has_state(ending) else 0.0
        own = _terms(np.array([ending.logit]), np.array([surprise]))[0]
        similar = self._similarity(ending.features) @ self._shares[len(self._labels) :]
        p = float(sigmoid(ending.logit + own @ self._weights + similar))
        may_be_success = p > 1 - _SURE
        is_doubtful = p < _SURE or surprise > self._most_usual
        return p, may_be_success and is_doubtful

    def held_out(self) -> Mask:
        """Its verdict on each training episode, from that episode's held-out inputs."""
        self._fit()
        return np.asarray(self._logits + self._rows[: len(self._labels)] @ self._weights > 0)

    def _has_state(self, ending: Ending) -> bool:
        return ending.state.shape == self._states.shape[1:]

    def _fit(self) -> None:
        verdicts = self._verdicts.values()
        endings = [ending for ending, _ in verdicts]
        count = len(self._labels)
        labels = np.array([*self._labels, *(success for _, success in verdicts)], bool)
        logits = np.array([*self._logits, *(ending.logit for ending in endings)], float)
        surprises = self._fit_surprise(endings, labels)

        self._fit_similarity(endings)
        self._rows = _terms(logits, surprises)
        # With no training set to hold them, a few verdicts would shift every episode's logit.
        if not self.has_training_set:
            self._rows = np.zeros_like(self._rows)
        kernel = self._rows @ self._rows.T
        for row, ending in enumerate(endings, count):
            kernel[row, count:] += self._similarity(ending.features)
        weights = np.full(len(labels), _VERDICT_WEIGHT)
        if self.has_training_set:
            weights[:count] = balance(self._labels)
        self._shares = solve(kernel, labels, weights, 1.0, logits)
        self._weights = self._shares @ self._rows
        self._is_fitted = True

    def _fit_surprise(self, endings: list[Ending], labels: Mask) -> NDArray[Any]:
        """Returns each episode's surprise by a fit without it, or 0 if it has no such state."""
        has_state = np.ones(len(labels), bool)
        has_state[len(self._labels) :] = [self._has_state(ending) for ending in endings]
        states = np.vstack([self._states, *(e.state for e in endings if self._has_state(e))])
        outcomes = labels[has_state]
        self._surprise = surprise_at(states, outcomes)
        surprises = np.zeros(len(labels))
        for out in folds(outcomes):
            rows = np.flatnonzero(has_state)[out]
            surprises[rows] = surprise_at(states[~out], outcomes[~out])(states[out])
        self._most_usual = np.quantile(surprises[labels], _USUAL) if labels.any() else 0.0
        return surprises

    def _fit_similarity(self, endings: list[Ending]) -> None:
        """The kernel's width, by the median heuristic."""
        self._features = np.array([ending.features for ending in endings])
        gaps = np.array([self._gaps(ending.features) for ending in endings])
        self._reach = float(np.median(gaps[gaps > 0])) / 2 if gaps.any() else 1e-6

    def _gaps(self, features: Array) -> NDArray[Any]:
        return np.array([np.square(other - features).sum() for other in self._features], float)

    def _similarity(self, features: Array) -> NDArray[Any]:
        """To each verdict's pictures, so that a verdict corrects those that look like it."""
        return np.asarray(_PRIOR * np.exp(-self._gaps(features) / self._reach))


def surprise_at(states: Array, labels: Mask) -> Callable[[Array], NDArray[Any]]:
    """The log of a state's squared distance from the successes, in their own spread.

    A direction counts by how much further the failures lie along it than the successes do. So a
    head may change where a success ends in ways that never told the outcomes apart.
    """
    if not states.size or min(labels.sum(), (~labels).sum()) < FOLDS - 1:
        return lambda others: np.zeros(len(others))
    mean = states[labels].mean(axis=0)
    scale = states.std(axis=0, dtype=float)
    scale = np.where(scale > 1e-6, scale, np.inf)
    good = (states[labels] - mean) / scale
    bad = (states[~labels] - mean) / scale
    spreads, axes = np.linalg.eigh(good.T @ good / len(good))
    white = axes / np.sqrt(spreads + _TIGHTEST)
    failures = bad @ white
    ratios, axes = np.linalg.eigh(failures.T @ failures / len(failures))
    excess = (ratios - 1).clip(min=0)
    matrix = white @ axes * np.sqrt(excess / (excess.sum() + 1))
    return lambda others: np.log(np.square((others - mean) / scale @ matrix).sum(axis=1) + 0.1)


def _terms(logits: NDArray[Any], surprises: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.stack([logits / 4, surprises, np.ones(len(logits))], axis=1) * _PRIOR**0.5)
