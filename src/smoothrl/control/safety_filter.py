"""The last check on a command before the driver gets it, whoever the command is from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import SafetyStop
from smoothrl.core.protocols import Array, Mask

_Exact = NDArray[np.float64]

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

    `max_step` limits one frame's motion: the change of a position, or the size of a delta.
    `max_accel` limits how much that motion differs from the last frame's. Where a person or the
    driver has left the robot too fast to keep all three, the bounds and `max_step` win.
    """

    low: Array
    high: Array
    max_step: Array
    max_accel: Array
    is_delta: Mask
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
            return self.clip(actions)
        admitted = np.empty_like(actions)
        for i, action in enumerate(actions):
            admitted[i] = self._limit(action, motion, None)
            motion = self.after(motion, action, admitted[i])
        return admitted

    def after(self, motion: Motion, wanted: Array, executed: Array) -> Motion:
        if not self._limits_motion:
            return motion
        start = executed if motion.last is None else motion.last
        step = executed.astype(float) - np.where(self.is_delta, 0, start)
        return Motion(executed, self.clip(wanted), step)

    def resting(self, held: Array) -> Array:
        """What to send while there is nothing to do, given the action that holds still."""
        return held

    def clip(self, actions: Array) -> Array:
        """(..., A) within the bounds."""
        return actions.clip(self.low, self.high)

    @cached_property
    def _limits_motion(self) -> bool:
        return bool(np.isfinite([self.max_step, self.max_accel]).any())

    def checked(self, action: Array) -> Array:
        if np.shape(action) != self.low.shape:
            raise SafetyStop(
                f"refused an action of shape {np.shape(action)}; the robot takes {self.low.shape}"
            )
        if not np.isfinite(action).all():
            raise SafetyStop(f"refused an action that is not finite: {action.tolist()}")
        return action

    def _limit(self, action: Array, motion: Motion, legal: Any) -> Array:
        action = self.clip(action)
        if not self._limits_motion:
            return action
        origin = np.where(self.is_delta, 0, action if motion.last is None else motion.last)
        origin = origin.astype(float)
        lowest = np.maximum(self.low, origin - self.max_step)
        highest = np.minimum(self.high, origin + self.max_step)
        if outside := np.flatnonzero(lowest > highest).tolist():
            raise SafetyStop(
                f"dimension {outside[0]} is at {origin[outside[0]]:g}, further outside its bounds "
                "than safety.max_step; move the robot back, or widen safety.low and safety.high"
            )
        exact = self._accelerate(action.astype(float), origin, motion).clip(lowest, highest)
        # The nearest float32 may lie just past a limit, and then the next one does not.
        rounded = exact.astype(np.float32)
        is_past = (rounded < lowest) | (rounded > highest)
        return self.clip(
            np.where(is_past, np.nextafter(rounded, origin.astype(np.float32)), rounded)
        )

    def _accelerate(self, action: _Exact, origin: _Exact, motion: Motion) -> _Exact:
        """A position that has fallen behind brakes as it catches up, and before each bound."""
        limited = np.isfinite(self.max_accel)
        if not limited.any():
            return action
        accel = np.where(limited, self.max_accel, 1).astype(float)
        gap = origin * 0 if motion.wanted is None else motion.wanted - origin
        step = action - origin - gap + np.sign(gap) * _fastest(np.abs(gap), accel)
        step = step.clip(-_fastest(origin - self.low, accel), _fastest(self.high - origin, accel))
        step = np.where(self.is_delta, action, step).clip(motion.step - accel, motion.step + accel)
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
