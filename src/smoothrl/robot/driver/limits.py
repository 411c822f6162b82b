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
from smoothrl.robot.driver.shadow import ShadowDriver

_UNBOUNDED = 1e30  # a bound beyond this stands for none
_FIX = "change environment.action_mode, safety.low or safety.high"


def make_safety_filter(safety: SafetyConfig, driver: Driver) -> SafetyFilter:
    """Stated bounds can narrow the action space, and never widen it."""
    if driver.is_discrete:
        return _discrete_filter(safety, driver)
    robot = driver.config
    size = driver.size

    def limit(name: str, default: float) -> NDArray[Any]:
        stated = getattr(safety, name)
        return per_dimension([default] if stated is None else stated, size, f"safety.{name}")

    own_low, own_high = driver.bounds
    low = _rounded_up(np.maximum(own_low, limit("low", -np.inf)))
    high = _rounded_down(np.minimum(own_high, limit("high", np.inf)))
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
    _check_deltas(space)
    _check_binaries(space, driver)
    _check_angles(space, driver)
    _check_quaternions(space)
    max_step = _rounded_down(np.where(space.is_binary, np.inf, limit("max_step", np.inf)))
    max_accel = _rounded_down(np.where(space.is_binary, np.inf, limit("max_accel", np.inf)))
    return SafetyFilter(space, max_step, max_accel, _constraint(safety, driver))


def check_start(safety_filter: SafetyFilter, driver: Driver) -> None:
    """After a reset. A target's first step can be limited only from where the robot stands."""
    is_moved = not (driver.config.sim or isinstance(driver, ShadowDriver))
    if driver.start is not None or driver.is_discrete or not is_moved:
        return
    space = safety_filter.space
    limit = np.minimum(safety_filter.max_step, safety_filter.max_accel)
    span = space.high.astype(float) - space.low
    could_jump = space.accumulates & ~space.drives & (limit < span) & ~np.isclose(limit, span)
    if could_jump.any():
        raise InputError(
            f"dimension {could_jump.argmax()} could jump past safety.max_step or max_accel at the "
            "first command, since the robot does not say where it stands; return that action from "
            "reset() as info['executed_action'], or report each of its action_names among its "
            "state_names, in the commands' units"
        )


def _check_deltas(space: ActionSpace) -> None:
    cannot_rest = space.is_delta & ((space.low > 0) | (space.high < 0))
    if cannot_rest.any():
        i = int(cannot_rest.argmax())
        problem = f"is a {space.modes[i]}, which holds still at 0, but its bounds exclude 0"
        raise InputError(f"dimension {i} {problem}; {_FIX}")


def _check_binaries(space: ActionSpace, driver: Driver) -> None:
    for i in np.flatnonzero(space.is_binary).tolist():
        ends = np.array([space.low[i], space.high[i]])
        own = np.array([bound[i] for bound in driver.bounds])
        if np.abs(ends).max() > _UNBOUNDED or ends[0] == ends[1]:
            raise InputError(f"dimension {i} is binary, and its bounds are not two values; {_FIX}")
        if np.abs(own).max() < _UNBOUNDED and not np.allclose(ends, own):
            raise InputError(
                f"dimension {i} is binary, and takes only {own[0]:g} or {own[1]:g}; give it those "
                "in safety.low and safety.high"
            )


def _check_angles(space: ActionSpace, driver: Driver) -> None:
    units = np.resize(driver.declared.get("action_units") or [""], len(space.low))
    in_degrees = space.is_angle & np.char.startswith(np.char.lower(units), "deg")
    if in_degrees.any():
        raise InputError(
            f"dimension {in_degrees.argmax()} is in degrees, and an angle wraps at ±π; make it a "
            "position in environment.action_mode, or give the robot radians"
        )


def _check_quaternions(space: ActionSpace) -> None:
    size = len(space.low)
    taken: set[int] = set()
    for first in space.quaternions:
        dims = set(range(first, first + 4))
        if first + 4 > size or dims & taken:
            raise InputError(
                f"environment.quaternions has {first}, and the robot's {size} dimensions have "
                "no four of their own from there; list only the first of each quaternion"
            )
        if any(space.modes[i] != "position" for i in dims):
            raise InputError(
                f"the quaternion at dimension {first} is a target; make its four dimensions "
                "positions in environment.action_mode"
            )
        taken |= dims


def _discrete_filter(safety: SafetyConfig, driver: Driver) -> SafetyFilter:
    own = driver.action_space
    idle = safety.idle_action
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
    if not safety.constraint:
        return None
    function = imports.find(safety.constraint, "safety.constraint")

    def constraint(action: Array) -> Array | None:
        if driver.failed_call == "safety.constraint":  # it may hang again, and hold up the brake
            return None
        with driver.calling("safety.constraint"):
            answer = function(action.copy(), driver.observation)
            if answer is None or isinstance(answer, bool | np.bool_):
                return action if answer else None
            return np.array(answer, np.float32, ndmin=1)

    return constraint


def _rounded_down(values: NDArray[Any]) -> NDArray[np.float32]:
    return -_rounded_up(-values)


def _rounded_up(values: NDArray[Any]) -> NDArray[np.float32]:
    """Actions are float32, and the nearest one to a bound may lie outside it."""
    nearest = values.astype(np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)
