"""The rate at which a file was recorded, by what it states or by its timestamps."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.demos.dataset import Dataset, refusal

RATE_KEYS = ("fps", "control_hz", "hz", "control_freq", "frequency", "frame_rate")

_TOLERANCE = 0.01  # 29.97 Hz is 30 Hz


def are_alike(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_TOLERANCE)


def rate_of(value: Any, name: str, source: str) -> float:
    rate = np.asarray(value)
    if rate.size != 1 or rate.dtype.kind not in "iuf" or not 0 < rate.item() < math.inf:
        raise refusal(source, f"'{name}' is {value!s:.40}; store one positive number, in Hz")
    return float(rate.item())


def take_stated(dataset: Dataset, settings: Mapping[str, Any]) -> None:
    """Among these settings, the first of `RATE_KEYS` decides."""
    for key in reversed(RATE_KEYS):
        if settings.get(key) is not None:
            take(dataset, settings[key], key)


def take(dataset: Dataset, value: Any, name: str) -> None:
    """In place of any rate that it has stated elsewhere."""
    rate = rate_of(value, name, str(dataset.path))
    if dataset.rate is not None and not are_alike(rate, dataset.rate):
        dataset.doubt(f"its '{name}' of {rate:g} Hz overrules its other rate, {dataset.rate:g} Hz")
    dataset.rate = rate


def period_of(times: NDArray[Any]) -> float | None:
    """The usual step between timestamps, if they are floats that increase."""
    if len(times) < 2 or times.dtype.kind != "f":
        return None
    period = float(np.median(np.diff(times)))
    return period if period > 0 else None
