"""From how an episode ended to the chance that it succeeded.

A Gaussian process says how like a success an ending is. Its prior is failure, so an ending that is
unlike any that it knows does not pass. How far that likeness can be relied on is then inferred from
the operator's marks, each held out in turn, and allowing for some to be wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Mask
from smoothrl.robot.detector.appearance import Appearance

_FLOOR = 0.1  # of a number's variance over all endings: successes vary by at least this much
_REACH = 5.0  # the kernel's width, in median squared distances between two successes
_NOISE = 0.1  # the variance of a label
_WRONG_MARKS = 0.03  # the share of marks that are taken to be slips
_DOUBT = 0.9  # the chance of the other outcome, above which a mark is not learned from

# The curves from likeness to chance that are weighed: where each is at a half, and how steep it is.
_MIDDLES = np.linspace(0.1, 0.9, 17)[:, None, None]
_SLOPES = np.geomspace(3, 60, 10)[None, :, None]

_Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Example:
    """An ending whose outcome is known. A demonstration's has no `episode`."""

    appearance: Appearance
    success: bool
    episode: int | None = None


class Model:
    """It is fitted at once, to examples of which at least two are successes."""

    def __init__(self, examples: Sequence[Example]) -> None:
        labels = np.array([example.success for example in examples])
        is_marked = np.array([example.episode is not None for example in examples])
        groups = [np.array(rows) for rows in zip(*(e.appearance for e in examples), strict=True)]
        self._scale = np.concatenate([_scale_of(group, labels) for group in groups])
        self._rows = np.hstack(groups) / self._scale
        gaps = _squared_distances(self._rows, self._rows)
        among_successes = gaps[labels][:, labels][np.triu_indices(labels.sum(), 1)]
        self._width = _REACH * float(np.median(among_successes)) + 1e-6
        kernel = np.exp(-gaps / self._width)

        chances = self._fit(kernel, labels, is_marked, np.ones(len(labels), bool))
        chances = self._fit(kernel, labels, is_marked, ~(is_marked & _is_doubted(chances, labels)))
        # By episode, the chance of success of each one whose mark it takes to be wrong.
        self.doubts = {
            example.episode: float(chances[i])
            for i, example in enumerate(examples)
            if example.episode is not None and _is_doubted(chances[i], labels[i])
        }

    def chance(self, appearance: Appearance) -> float:
        row = np.concatenate(appearance) / self._scale
        kernel = np.exp(-_squared_distances(row[None], self._rows) / self._width)
        return float(self._calibrated(kernel @ self._weights)[0])

    def _fit(self, kernel: _Floats, labels: Mask, is_marked: Mask, is_kept: Mask) -> _Floats:
        """Returns each example's chance of success, by its likeness to the others."""
        inverse = np.linalg.inv(kernel[is_kept][:, is_kept] + _NOISE * np.eye(is_kept.sum()))
        self._weights = np.zeros(len(labels))
        self._weights[is_kept] = inverse @ labels[is_kept]
        held_out = kernel @ self._weights
        held_out[is_kept] = labels[is_kept] - self._weights[is_kept] / inverse.diagonal()

        # Demonstrations end more alike than the robot's episodes do, so they calibrate nothing.
        of_success = _WRONG_MARKS + (1 - 2 * _WRONG_MARKS) * _curves(held_out[is_marked])
        evidence = np.log(np.where(labels[is_marked], of_success, 1 - of_success)).sum(axis=2)
        odds = np.exp(evidence - evidence.max())
        self._posterior = odds / odds.sum()
        return self._calibrated(held_out)

    def _calibrated(self, likeness: _Floats) -> _Floats:
        return np.tensordot(self._posterior, _curves(likeness))


def _scale_of(group: _Floats, labels: Mask) -> _Floats:
    """A number counts by how alike the successes are in it, and no group by its size."""
    overall = group.var(axis=0, dtype=float)
    variance = group[labels].var(axis=0, dtype=float) + _FLOOR * (overall + overall.mean()) + 1e-9
    return np.asarray(np.sqrt(variance * group.shape[1]))


def _squared_distances(some: _Floats, others: _Floats) -> _Floats:
    lengths = np.square(some).sum(axis=1)[:, None] + np.square(others).sum(axis=1)
    return np.asarray((lengths - 2 * some @ others.T).clip(min=0))


def _curves(likeness: _Floats) -> _Floats:
    return np.asarray((1 + np.tanh(_SLOPES * (likeness - _MIDDLES) / 2)) / 2)


def _is_doubted(chances: Any, labels: Any) -> Any:
    return np.where(labels, 1 - chances, chances) > _DOUBT
