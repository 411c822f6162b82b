"""The config's per-dimension settings, checked against the robot's action space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.control.safety_filter import Constraint, DiscreteFilter, SafetyFilter
from smoothrl.core import imports
from smoothrl.core.config import SafetyConfig
from smoothrl.core.config.fields import per_dimension
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.robot.driver import Driver


def make_safety_filter(safety: SafetyConfig, modes: Sequence[str], driver: Driver) -> SafetyFilter:
    """Stated bounds can narrow the action space, and never widen it."""
    if driver.is_discrete:
        return _discrete_filter(safety, driver)
    space, size = driver.action_space, driver.size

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
    is_delta = per_dimension(modes, size, "environment.action_mode") == "delta"
    if moving := np.flatnonzero(is_delta & ((low > 0) | (high < 0))).tolist():
        raise InputError(
            f"dimension {moving[0]} is a delta, which holds still at 0, but its bounds exclude 0; "
            "change environment.action_mode, safety.low or safety.high"
        )
    max_step, max_accel = (-_rounded_up(-limit(name, np.inf)) for name in ("max_step", "max_accel"))
    return SafetyFilter(low, high, max_step, max_accel, is_delta, _constraint(safety, driver))


def _discrete_filter(safety: SafetyConfig, driver: Driver) -> SafetyFilter:
    space, idle = driver.action_space, safety.idle_action
    choices = range(int(space.start), int(space.start + space.n))
    if idle is not None and idle not in choices:
        raise InputError(
            f"safety.idle_action is {idle}, and the robot's actions are {choices[0]} to "
            f"{choices[-1]}"
        )
    free = np.array([np.inf], np.float32)
    constraint = _constraint(safety, driver)
    return DiscreteFilter(-free, free, free, free, np.array([False]), constraint, choices, idle)


def _constraint(safety: SafetyConfig, driver: Driver) -> Constraint | None:
    if not (target := safety.constraint):
        return None
    function = imports.find(target, "safety.constraint")

    def constraint(action: Array) -> Array | None:
        with driver.calling("safety.constraint"):
            answer = function(action.copy(), driver.observation)
            if answer is None or isinstance(answer, bool | np.bool_):
                return action if answer else None
            return np.array(answer, np.float32, ndmin=1)

    return constraint


def _rounded_up(values: NDArray[Any]) -> NDArray[np.float32]:
    """Actions are float32, and the nearest one to a bound may lie outside it."""
    nearest = values.astype(np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)
