"""Logistic regression in its kernel form, since features far outnumber episodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Mask

FOLDS = 5  # of cross-validation

_NEWTON_STEPS = 20  # ample, since Newton's method converges quadratically


def solve(
    kernel: NDArray[Any], labels: Mask, weights: NDArray[Any], penalty: float, offset: Any = 0.0
) -> NDArray[Any]:
    """Newton's method. The logits are `offset + kernel @ shares`, and this returns the shares."""
    shares = np.zeros(len(labels))
    ridge = penalty * np.eye(len(labels))

    def cost(shares: NDArray[Any]) -> float:
        own = kernel @ shares
        logits = offset + own
        misfit = weights @ np.logaddexp(0, np.where(labels, -logits, logits))
        return float(misfit + penalty * shares @ own / 2)

    for _ in range(_NEWTON_STEPS):
        p = sigmoid(offset + kernel @ shares)
        curvature = (weights * p * (1 - p))[:, None] * kernel + ridge
        step = np.linalg.solve(curvature, weights * (labels - p) - penalty * shares)
        # From a logit that is sure and wrong, a whole step overshoots.
        shares = min((shares + step / 4**k for k in range(4)), key=cost)
    return shares


def folds(labels: Mask) -> list[Mask]:
    """The rows that each fold leaves out. Each gets some of both outcomes."""
    fold = np.argsort(np.argsort(labels, kind="stable")) % FOLDS
    return [fold == k for k in range(FOLDS)]


def balance(labels: Mask) -> NDArray[Any]:
    """Both outcomes count alike, or a rare one would never be predicted."""
    return np.asarray(0.5 / np.where(labels, labels.mean(), 1 - labels.mean()))


def sigmoid(logit: Any) -> Any:
    return (1 + np.tanh(logit / 2)) / 2
