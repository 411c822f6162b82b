"""What the control loop does to small arrays at every frame, faster than the usual calls do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array

_HALF = np.array(0.5, np.float32)  # an array is quicker than a number


def is_finite(array: NDArray[Any]) -> bool:
    """Whether all of it is."""
    return bool(np.isfinite(array).all())


def clipped(array: Array, low: Any, high: Any) -> Array:
    within: Array = np.minimum(np.maximum(array, low), high)
    return within


def silu(x: Array) -> Array:
    """In a form that cannot overflow."""
    half = x * _HALF
    return np.asarray(half + half * np.tanh(half))
