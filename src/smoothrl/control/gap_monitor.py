"""Noticing a joint that no longer follows its commands, before it can jump to catch up."""

import re
from collections.abc import Sequence

import numpy as np

from smoothrl.control.safety_filter import SafetyFilter
from smoothrl.core.protocols import Array, Mask

_STILL_SEC = 0.5  # longer than a working servo, its bus and its encoder take to show any motion
_LEASH = 1.1  # of the gap that trips, so that a command which is held back still shows the fault
_ARM_JOINT = re.compile(r"shoulder|elbow|wrist|waist|forearm|hip|knee|ankle|roll|pitch|yaw")
_LEAST_FOR_TWO_ARMS = 12  # dimensions: five joints and a gripper each


class GapMonitor:
    """Trips when a joint stands still while its command moves away from it.

    The size of the gap alone says little. A servo that lags has one and keeps moving, and one that
    sags has one that does not grow. A gripper is meant to stall, and is not watched.

    Telling takes half a second, so meanwhile the command is held near the joint. That also covers
    a joint that is only presumed to be a gripper, which cannot halt the robot.
    """

    def __init__(
        self,
        gap_steps: Array,
        safety_filter: SafetyFilter,
        names: Sequence[str],
        control_hz: float,
    ) -> None:
        """`gap_steps` (A,) is in units of `safety.max_step`, with 0 for a joint to leave alone."""
        space = safety_filter.space
        self._space = space
        self._max_step = safety_filter.max_step
        self._names = names
        self._most_frames = max(2, _STILL_SEC * control_hz)
        is_target = space.accumulates & ~space.drives & np.isfinite(self._max_step)
        is_gripper = space.grippers(names)
        self._may_grip = _last_joints(names, is_target) & ~is_gripper.any()
        is_leashed = is_target & ~is_gripper & (gap_steps > 0)
        self.watched: Mask = is_leashed & ~self._may_grip
        self._most_gap = np.where(is_leashed, gap_steps, np.inf) * self._max_step
        self.reset(None)

    def reset(self, start: Array | None) -> None:
        """An episode starts, where the robot stands (A,) if that is known."""
        self._moved_to = start  # where each joint last showed motion
        self._asked_then = start  # its command at that time
        self._position = start
        self._open_frames = np.zeros(len(self.watched), int)

    def held_near(self, wanted: Array) -> Array:
        """The action (A,), no further from a joint than it could safely jump to catch up."""
        if self._position is None or self._asked_then is None:
            return wanted
        ahead = self._space.difference(wanted, self._position)
        followed = self._space.difference(self._asked_then, self._position)
        leash = _LEASH * self._most_gap
        allowed = ahead.clip(np.minimum(followed, 0) - leash, np.maximum(followed, 0) + leash)
        is_too_far = np.abs(ahead - allowed) > 0  # never where a position is unknown
        return np.where(is_too_far, self._position + allowed, wanted).astype(np.float32)

    def stalled_gripper(self) -> str | None:
        """Names a presumed gripper whose command is being held back."""
        stalled = np.flatnonzero(self._may_grip & (self._open_frames > self._most_frames))
        if not len(stalled):
            return None
        return (
            f"{self._name(stalled[0])} has stalled, so its command is held near it; if it is a "
            "gripper that must squeeze harder, give it 0 in monitors.gap_steps"
        )

    def frame(self, command: Array, position: Array) -> str | None:
        """The reason to halt, if any. Both are (A,), with NaN for a position that is unknown."""
        if self._moved_to is None or self._asked_then is None:
            self._moved_to = position
            self._asked_then = command
        self._position = position
        # An encoder's jitter stays under one step.
        is_still = self._distance(position, self._moved_to) <= self._max_step
        self._moved_to = np.where(is_still, self._moved_to, position)
        self._asked_then = np.where(is_still, self._asked_then, command)

        is_left_behind = self._distance(command, self._asked_then) > self._most_gap
        is_open = is_left_behind & (self._distance(command, position) > self._most_gap)
        # Only motion clears the count. A base that plans from the position closes the gap at times.
        self._open_frames = np.where(is_still, self._open_frames, 0)
        self._open_frames[is_open] += 1
        open_frames = np.where(self._may_grip, 0, self._open_frames)
        i = int(open_frames.argmax())
        if open_frames[i] <= self._most_frames:
            return None
        joint = self._name(i)
        return (
            f"{joint} stays at {position[i]:.4g} while its command has gone to {command[i]:.4g}; "
            "check that its controller takes commands and that nothing blocks it, or if it is "
            "meant to press on something, give it 0 in monitors.gap_steps"
        )

    def _name(self, i: int) -> str:
        return f"the joint '{self._names[i]}'" if self._names else f"dimension {i}"

    def _distance(self, one: Array, other: Array) -> Array:
        return np.abs(self._space.difference(one, other))


def _last_joints(names: Sequence[str], is_target: Mask) -> Mask:
    """By custom each arm's last joint is its gripper, unless its name says otherwise."""
    is_gripper = np.zeros_like(is_target)
    joints = np.flatnonzero(is_target)
    if len(joints) < 2:
        return is_gripper
    arms = 2 if len(joints) >= _LEAST_FOR_TWO_ARMS and len(joints) % 2 == 0 else 1
    for arm in np.split(joints, arms):
        last = arm[-1]
        is_gripper[last] = not (names and _ARM_JOINT.search(names[last].lower()))
    return is_gripper
