"""The config's per-dimension settings, checked against the robot's action space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.config.schema import SafetyConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.control.safety_filter import Constraint, DiscreteFilter, SafetyFilter
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace, is_named_as_speed
from smoothrl.robot.driver.driver import Driver

_UNBOUNDED = 1e30


def make_safety_filter(safety: SafetyConfig, driver: Driver) -> SafetyFilter:
    """Stated bounds can narrow the action space, and never widen it."""
    if driver.is_discrete:
        return _discrete_filter(safety, driver)
    robot, size = driver.config, driver.size

    def limit(name: str, default: float) -> NDArray[Any]:
        stated = getattr(safety, name)
        return per_dimension([default] if stated is None else stated, size, f"safety.{name}")

    own_low, own_high = driver.bounds
    low = _rounded_up(np.maximum(own_low, limit("low", -np.inf)))
    high = -_rounded_up(-np.minimum(own_high, limit("high", np.inf)))
    if empty := np.flatnonzero(low > np.nextafter(high, np.float32(np.inf))).tolist():
        raise InputError(
            f"safety.low and safety.high leave no allowed value in dimension {empty[0]}, "
            f"where the robot takes {own_low[empty[0]]:g} to {own_high[empty[0]]:g}"
        )
    modes = per_dimension(robot.action_mode, size, "environment.action_mode").tolist()
    names = enumerate(driver.declared.get("action_names") or ())
    speeds = [i for i, name in names if modes[i] == "position" and is_named_as_speed(name)]
    speeds = [i for i in speeds if low[i] <= 0 <= high[i]]
    space = ActionSpace(low, high, modes, robot.quaternions, speeds)
    _check_kinds(space, driver)
    max_step, max_accel = (
        -_rounded_up(-np.where(space.is_binary, np.inf, limit(name, np.inf)))
        for name in ("max_step", "max_accel")
    )
    return SafetyFilter(space, max_step, max_accel, _constraint(safety, driver))


def _check_kinds(space: ActionSpace, driver: Driver) -> None:
    low, high, fix = (
        space.low,
        space.high,
        "change environment.action_mode, safety.low or safety.high",
    )
    for i in np.flatnonzero(space.is_delta & ((low > 0) | (high < 0))).tolist():
        problem = f"is a {space.modes[i]}, which holds still at 0, but its bounds exclude 0"
        raise InputError(f"dimension {i} {problem}; {fix}")
    for i in np.flatnonzero(space.is_binary).tolist():
        ends, own = np.array([low[i], high[i]]), np.array([bound[i] for bound in driver.bounds])
        if np.abs(ends).max() > _UNBOUNDED or low[i] == high[i]:
            raise InputError(f"dimension {i} is binary, and its bounds are not two values; {fix}")
        if np.abs(own).max() < _UNBOUNDED and not np.allclose(ends, own):
            raise InputError(
                f"dimension {i} is binary, and takes only {own[0]:g} or {own[1]:g}; give it those "
                "in safety.low and safety.high"
            )
    units = np.resize(driver.declared.get("action_units") or [""], len(low))
    for i in np.flatnonzero(
        space.is_angle & np.char.startswith(np.char.lower(units), "deg")
    ).tolist():
        raise InputError(
            f"dimension {i} is in degrees, and an angle wraps at ±π; make it a position in "
            "environment.action_mode, or give the robot radians"
        )
    taken: set[int] = set()
    for first in space.quaternions:
        dims = set(range(first, first + 4))
        if first + 4 > len(low) or dims & taken:
            raise InputError(
                f"environment.quaternions has {first}, and the robot's {len(low)} dimensions have "
                "no four of their own from there; list only the first of each quaternion"
            )
        if any(space.modes[i] != "position" for i in dims):
            raise InputError(
                f"the quaternion at dimension {first} is a target; make its four dimensions "
                "positions in environment.action_mode"
            )
        taken |= dims


def _discrete_filter(safety: SafetyConfig, driver: Driver) -> SafetyFilter:
    own, idle = driver.action_space, safety.idle_action
    choices = range(int(own.start), int(own.start + own.n))
    if idle is not None and idle not in choices:
        raise InputError(
            f"safety.idle_action is {idle}, and the robot's actions are {choices[0]} to "
            f"{choices[-1]}"
        )
    free = np.array([np.inf], np.float32)
    constraint = _constraint(safety, driver)
    space = ActionSpace(-free, free, ["position"])
    return DiscreteFilter(space, free, free, constraint, choices, idle)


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
