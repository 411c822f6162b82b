"""The last check on a command before the driver gets it, whoever the command is from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.control.rotation_limits import RotationLimits
from smoothrl.core.arrays import is_finite
from smoothrl.core.errors import SafetyStop
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.actions import ActionSpace, unit

_Exact = NDArray[np.float64]
_ROUNDING = 1e-5  # that wrapping an angle or scaling a quaternion in float32 may add

# The user's own rule: the action (A,) that may be sent in place of this one, or None if none may.
Constraint = Callable[[Array], Array | None]


@dataclass(frozen=True, eq=False)
class Motion:
    """What the last frame did. Before an episode's first, the robot is at rest."""

    last: Array | None = None  # the action executed; None where nothing says where the robot is
    wanted: Array | None = None  # what was asked for then
    step: _Exact | float = 0.0  # how far that frame moved


@dataclass(frozen=True, eq=False)
class SafetyFilter:
    """Limits per action dimension, each (A,) and possibly infinite.

    `max_step` limits one frame's motion: a target's change, or the size of a delta or velocity.
    `max_accel` limits how much that motion differs from the last frame's. Where a person or the
    driver has left the robot too fast to keep all three, the bounds and `max_step` win.
    """

    space: ActionSpace
    max_step: Array
    max_accel: Array
    constraint: Constraint | None = None

    def admit(self, action: Array, motion: Motion, legal: Any = None) -> Array:
        """The nearest allowed action (A,). `legal` is the mask of a discrete robot."""
        admitted = self._limit(self.checked(action), motion, legal)
        if self.constraint is None:
            return admitted
        for _ in range(2):  # what the constraint offers must keep the limits, and the other way too
            offered = self.constraint(admitted.copy())
            if offered is None:
                break
            if np.array_equal(self.checked(offered), admitted):
                return admitted
            admitted = self._limit(offered, replace(motion, wanted=motion.last), legal)
            if np.array_equal(offered, admitted):
                return admitted
        raise SafetyStop(f"safety.constraint refused the action {admitted.tolist()}")

    def foresee(self, actions: Array, motion: Motion) -> Array:
        """What the limits will make of these consecutive actions (N, A)."""
        if not self._limits_motion:
            return self.space.canonical(actions)
        admitted = np.empty_like(actions)
        for i, action in enumerate(actions):
            admitted[i] = self._limit(action, motion, None)
            motion = self.after(motion, action, admitted[i])
        return admitted

    def after(self, motion: Motion, wanted: Array, executed: Array) -> Motion:
        if not self._limits_motion:
            return motion
        space = self.space
        start = executed if motion.last is None else motion.last
        step = executed.astype(float) - np.where(space.is_delta, 0, space.nearest(start, executed))
        return Motion(executed, space.nearest(space.clip(wanted), executed), step)

    def resting(self, held: Array) -> Array:
        """What to send while there is nothing to do, given the action that holds still."""
        return held

    def standstill(self, last: Array) -> Array:
        """What stops the robot at once after this action (A,), when nothing else is allowed.

        A position that is further outside its bounds than `max_step` is not snapped back.
        """
        held = self.space.held(last)
        inside = self.space.canonical(held)
        is_near = np.abs(self.space.difference(inside, held)) <= self.max_step
        return np.where(is_near, inside, held)

    def per_step(self, steps_per_frame: int) -> "SafetyFilter":
        """The same limits, for commands that come several times a frame."""
        steps = np.float32(steps_per_frame)
        # A velocity is the same at any rate, where a motion is shared out among the steps.
        shares = np.where(self.space.is_velocity, 1, steps).astype(np.float32)
        max_step = self.max_step / shares
        max_accel = self.max_accel / (shares * steps)
        return replace(self, max_step=max_step, max_accel=max_accel)

    @cached_property
    def _limits_motion(self) -> bool:
        return bool(np.isfinite([self.max_step, self.max_accel]).any() or self.space.rotations)

    def checked(self, action: Array) -> Array:
        shape = self.space.low.shape
        if np.shape(action) != shape:
            raise SafetyStop(
                f"refused an action of shape {np.shape(action)}; the robot takes {shape}"
            )
        if not is_finite(action):
            raise SafetyStop(f"refused an action that is not finite: {action.tolist()}")
        return action

    def _limit(self, action: Array, motion: Motion, legal: Any) -> Array:
        space = self.space
        if not self._limits_motion:
            return space.canonical(action)
        action = space.clip(action)
        last = action if motion.last is None else motion.last
        action = space.nearest(action, last)
        origin = np.where(space.is_delta, 0, last).astype(float)
        lowest = np.maximum(space.limits[0], origin - self.max_step)
        highest = np.minimum(space.limits[1], origin + self.max_step)
        if outside := np.flatnonzero(lowest > highest).tolist():
            raise SafetyStop(
                f"dimension {outside[0]} is at {origin[outside[0]]:g}, further outside its bounds "
                "than safety.max_step; move the robot back, or widen safety.low and safety.high"
            )
        exact = self._accelerate(action.astype(float), origin, motion).clip(lowest, highest)
        # The nearest float32 may lie just past a limit, and then the next one does not.
        rounded = exact.astype(np.float32)
        is_past = (rounded < lowest) | (rounded > highest)
        rounded = np.where(is_past, np.nextafter(rounded, origin.astype(np.float32)), rounded)
        admitted = space.canonical(rounded)
        if space.wraps.any():
            admitted = self._short_of_gap(admitted, last)
        for dims in space.rotations:
            admitted[dims] = self._rotate(rounded[dims], dims, motion)
        return admitted

    def _short_of_gap(self, action: Array, last: Array) -> Array:
        """Bounds of ±3.14 leave a gap. An angle that cannot step over it goes up to its edge."""
        space = self.space

        def is_far(target: Array) -> Mask:
            distance = np.abs(space.difference(target, last))
            return np.asarray(space.wraps & (distance > self.max_step + _ROUNDING))

        edge = np.where(space.difference(action, last) > 0, space.high, space.low)
        action = np.where(is_far(action), edge, action)
        return np.where(is_far(action), space.canonical(last), action)

    def _rotate(self, wanted: Array, dims: slice, motion: Motion) -> Array:
        """A unit quaternion (4,) as far toward this one as the limits on its components allow."""
        space = self.space
        limits = RotationLimits(
            space.low[dims], space.high[dims], self.max_step[dims], self.max_accel[dims]
        )
        wanted = unit(wanted)
        if motion.last is not None:
            last = unit(motion.last[dims])
            inside = last.clip(limits.low, limits.high)  # scaling may round it past a bound
            if np.abs(inside - last).max() < _ROUNDING and limits.fits(inside):
                step = np.broadcast_to(motion.step, motion.last.shape)[dims]
                return limits.toward(wanted, inside, step.astype(np.float32))
        for quaternion in (wanted, -wanted):
            if limits.fits(quaternion):
                return quaternion
        raise SafetyStop(
            f"the quaternion {wanted.tolist()} at dimension {dims.start} is no rotation within "
            "safety.low and safety.high"
        )

    def _accelerate(self, action: _Exact, origin: _Exact, motion: Motion) -> _Exact:
        """A position that has fallen behind brakes as it catches up, and before each bound."""
        limited = np.isfinite(self.max_accel)
        if not limited.any():
            return action
        accel = np.where(limited, self.max_accel, 1).astype(float)
        gap = origin * 0 if motion.wanted is None else motion.wanted - origin
        step = action - origin - gap + np.sign(gap) * _fastest(np.abs(gap), accel)
        (low, high) = self.space.limits
        is_delta = self.space.is_delta
        step = step.clip(-_fastest(origin - low, accel), _fastest(high - origin, accel))
        step = np.where(is_delta, action, step).clip(motion.step - accel, motion.step + accel)
        return np.where(limited, origin + step, action)


def _fastest(distance: _Exact, accel: _Exact) -> _Exact:
    """The largest step after which the robot can still come to rest within this distance."""
    distance = distance.clip(0, 1e40)
    frames = np.floor((np.sqrt(1 + 8 * distance / accel) - 1) / 2)
    step: _Exact = distance / (frames + 1) + accel * frames / 2
    return step


@dataclass(frozen=True, eq=False)
class DiscreteFilter(SafetyFilter):
    """For a discrete robot, whose action is (1,). An illegal one is never made a neighbour."""

    choices: range = range(0)
    idle: int | None = None

    def foresee(self, actions: Array, motion: Motion) -> Array:
        return actions

    def resting(self, held: Array) -> Array:
        if self.idle is None:
            raise SafetyStop("no chunk is ready, and there is no safety.idle_action to send")
        return np.array([self.idle], np.float32)

    def _limit(self, action: Array, motion: Motion, legal: Any) -> Array:
        if legal is not None and np.shape(legal) != (len(self.choices),):
            raise SafetyStop(f"the robot's action_mask must have {len(self.choices)} values")
        for choice in (round(float(action[0])), self.idle):
            if (
                choice is not None
                and choice in self.choices
                and (legal is None or legal[choice - self.choices.start])
            ):
                return np.array([choice], np.float32)
        raise SafetyStop(
            f"the action {action[0]:g} is not legal now, and no safety.idle_action is either"
        )
