"""The config's per-dimension settings, checked against the robot's action space."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from smoothrl.control.gate import Gate
from smoothrl.core.config import Config
from smoothrl.core.errors import InputError


def per_dimension(values: Sequence[Any], size: int, key: str) -> NDArray[Any]:
    if len(values) not in (1, size):
        raise InputError(
            f"{key} has {len(values)} values, but the robot's actions have {size} dimensions; "
            f"give 1 or {size}"
        )
    return np.resize(values, size)


def make_gate(config: Config, space: gymnasium.spaces.Box) -> Gate:
    """Stated bounds can narrow the action space, and never widen it."""
    size, safety = space.shape[0], config.safety

    def limit(name: str, default: float) -> NDArray[Any]:
        stated = getattr(safety, name)
        return per_dimension([default] if stated is None else stated, size, f"safety.{name}")

    low = _rounded_up(np.maximum(space.low, limit("low", -np.inf)))
    high = -_rounded_up(-np.minimum(space.high, limit("high", np.inf)))
    if empty := np.flatnonzero(low > np.nextafter(high, np.float32(np.inf))).tolist():
        raise InputError(
            f"safety.low and safety.high leave no allowed value in dimension {empty[0]}, "
            f"where the robot takes {space.low[empty[0]]:g} to {space.high[empty[0]]:g}"
        )
    is_delta = (
        per_dimension(config.environment.action_mode, size, "environment.action_mode") == "delta"
    )
    if moving := np.flatnonzero(is_delta & ((low > 0) | (high < 0))).tolist():
        raise InputError(
            f"dimension {moving[0]} is a delta, which holds still at 0, but its bounds exclude 0; "
            "change environment.action_mode, safety.low or safety.high"
        )
    return Gate(low, high, limit("max_step", np.inf).astype(np.float32), is_delta)


def _rounded_up(values: NDArray[Any]) -> NDArray[np.float32]:
    """Actions are float32, and the nearest one to a bound may lie outside it."""
    nearest = values.astype(np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)
