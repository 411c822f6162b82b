"""The safety limits for a unit quaternion, whose four components cannot be limited one by one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.records.actions import unit

_BISECTIONS = 12  # of an arc between two rotations, which leaves under a thousandth of it
_UNIT_TOLERANCE = 1e-3  # of the length of a quaternion that counts as a rotation
_ROUNDING = 1e-6  # that float32 may add to a component
_DRIFT = 1e-5  # by which rounding may take a stop off the course that was foreseen for it
# Of max_accel, for slowing down and again for staying on the unit sphere, which takes the square
# of the speed. The two are at right angles, so together they are under the whole.
_ACCEL_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class RotationLimits:
    """Each is (4,). A step is allowed only if the robot can then stop within all of them."""

    low: Array
    high: Array
    max_step: Array
    max_accel: Array

    def fits(self, quaternion: Array) -> bool:
        is_unit = abs(np.linalg.norm(quaternion) - 1) < _UNIT_TOLERANCE
        return bool(is_unit and (self.low <= quaternion).all() and (quaternion <= self.high).all())

    def toward(self, wanted: Array, last: Array, step: Array) -> Array:
        """As far toward `wanted` as is allowed, after `step` has led to `last`. All are (4,)."""

        def is_allowed(quaternion: Array) -> bool:
            is_gentle = (np.abs(quaternion - last - step) <= self.max_accel).all()
            is_reachable = self._is_reachable(quaternion, last)
            return bool(is_gentle and is_reachable and self._can_stop(last, quaternion))

        return _furthest(self._slowed(last, step), wanted, is_allowed)

    def _is_reachable(self, quaternion: Array, last: Array) -> bool:
        return self.fits(quaternion) and bool((np.abs(quaternion - last) <= self.max_step).all())

    def _slowed(self, last: Array, step: Array) -> Array:
        """The first command of a stop."""
        path = self._stopping_path(unit(last - step), last)
        if len(path) == 1:
            return last
        lowest = np.maximum(self.low, last - self.max_step)
        highest = np.minimum(self.high, last + self.max_step)
        slowed: Array = path[1].clip(lowest, highest)
        if np.abs(slowed - path[1]).max() < _DRIFT:
            return slowed
        # A person has left it too fast to stop, and then the bounds and max_step win.
        return _furthest(last, path[1], lambda quaternion: self._is_reachable(quaternion, last))

    def _can_stop(self, before: Array, now: Array) -> bool:
        if np.square(now - before).sum() > _ACCEL_SHARE * self.max_accel.min():
            return False
        path = self._stopping_path(before, now)
        is_inside = (self.low - _ROUNDING <= path) & (path <= self.high + _ROUNDING)
        is_slow = np.abs(np.diff(path, axis=0)) <= self.max_step + _ROUNDING
        return bool(is_inside.all() and is_slow.all())

    def _stopping_path(self, before: Array, now: Array) -> Array:
        """(N, 4): from `now` to rest, further along the great circle through the two."""
        chord = now.astype(float) - before
        speed = 2 * np.arcsin(min(1.0, float(np.linalg.norm(chord)) / 2))  # rad of arc a frame
        slowing = _ACCEL_SHARE * float(self.max_accel.min())
        if speed <= max(slowing, _ROUNDING):
            return now[None]
        tangent = chord - (chord @ now) * now
        tangent /= np.linalg.norm(tangent)
        speeds = np.arange(speed - slowing, 0, -slowing)
        arcs = np.concatenate([[0], speeds.cumsum()])[:, None]
        return np.asarray(np.cos(arcs) * now + np.sin(arcs) * tangent, np.float32)


def _furthest(start: Array, end: Array, is_allowed: Callable[[Array], bool]) -> Array:
    """The last allowed point on the arc between two unit quaternions, or else the start."""
    if is_allowed(end):
        return end
    for _ in range(_BISECTIONS):
        middle = unit((start + end) / 2)
        if is_allowed(middle):
            start = middle
        else:
            end = middle
    return start
