"""The way home: let go of what is held, move the arm in a straight line, then set the gripper."""

import math
from collections.abc import Iterator

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Mask
from smoothrl.robot.between.mover import Mover
from smoothrl.robot.driver.driver import Driver

_STEP_SHARE = 0.5  # of safety.max_step, at the arm's fastest: that limit is meant for a policy
_RANGE_SEC = 2.0  # for a joint's whole range at that speed, however loose safety.max_step is
_ARM_SEC = 1.5  # the least for the arm's move, so that a hand nearby can get out of its way
_GRIPPER_SEC = 0.4  # the least for a gripper's
_CATCH_UP_SEC = 10.0  # the most for a command that safety.max_accel has held back
_ARRIVE_SEC = 1.0  # the most for the joints to follow, in which a blocked one is noticed
_SETTLE_SEC = 0.1  # between two looks at a gripper that may still be on its way
_MOST_LOOKS = 10  # of those, for a gripper that keeps trembling
_GRIP_SHARE = 0.03  # of its range: a gripper this far from its command has something in it
_STILL_SHARE = 0.005  # of its range, which an encoder's jitter stays under
_RELEASE_SHARE = 0.25  # of its range, by which it opens to let go


class Homing:
    """Takes the robot from wherever it is to one pose (A,), which has NaN where it is to stay."""

    def __init__(self, home: Array, mover: Mover, driver: Driver) -> None:
        space = mover.safety_filter.space
        self._home = home
        self._mover = mover
        self._driver = driver
        self._space = space
        self._max_step = mover.safety_filter.max_step
        self._span = space.high.astype(float) - space.low
        self._is_gripper = mover.is_gripper
        self._opens_upward = _opens_upward(driver)
        self._can_stall = self._is_gripper & space.accumulates & ~np.isnan(home)
        self._last = home

    def frames(self) -> Iterator[None]:
        """Yields after each command, so that the caller can break off."""
        pose = self._settled_pose()
        stays = np.isnan(self._home)
        start = np.where(stays, self._mover.gripping(pose), pose)
        home = self._space.clip(np.where(stays, start, self._home))
        released = self._released(start, home)
        self._mover.begin(pose)
        self._last = start
        yield from self._move(released, self._max_step, _GRIPPER_SEC)
        gentle = np.minimum(_STEP_SHARE * self._max_step, self._span / self._frames_in(_RANGE_SEC))
        yield from self._move(np.where(self._is_gripper, released, home), gentle, _ARM_SEC)
        yield from self._move(home, self._max_step, _GRIPPER_SEC)
        yield from self._arrive(home)

    def _settled_pose(self) -> Array:
        """An episode may end while a gripper is on its way, which must not pass for a grip."""
        pose = self._locate()
        for _ in range(_MOST_LOOKS):
            if not self._openings(pose).any():
                break
            self._mover.wait(self._frames_in(_SETTLE_SEC))
            before = pose
            pose = self._locate()
            if (np.abs(pose - before) < _STILL_SHARE * self._span)[self._can_stall].all():
                break
        return pose

    def _locate(self) -> Array:
        pose = self._mover.locate()
        if pose is None:
            raise InputError(
                "environment.home must know where the robot stands; return that action from "
                "reset() as info['executed_action']"
            )
        return pose

    def _openings(self, pose: Array) -> Array:
        """(A,): the sign in which a stalled gripper opens, away from its last command. Else 0."""
        command = self._driver.standing
        if command is None:
            return np.zeros_like(pose)
        is_stalled = self._can_stall & (np.abs(pose - command) > _GRIP_SHARE * self._span)
        # One that was stopped as it opened holds nothing, and closing it would pick something up.
        is_stalled &= ~(self._opens_upward & (pose < command))
        return np.where(is_stalled, np.sign(pose - command), np.float32(0))

    def _released(self, pose: Array, home: Array) -> Array:
        released = pose.copy()
        openings = self._openings(pose)
        for i in np.flatnonzero(openings).tolist():
            distance = max(_RELEASE_SHARE * self._span[i], openings[i] * (home[i] - pose[i]))
            released[i] += openings[i] * distance
        return self._space.clip(released)

    def _move(self, goal: Array, fastest: Array, least_sec: float) -> Iterator[None]:
        """All joints start and arrive together, along half a cosine, with no jump in speed."""
        start = self._last
        way = self._space.difference(goal, start)
        is_moved = (np.abs(way) > 0) & ~self._space.is_binary
        steps = (np.abs(way[is_moved]) / fastest[is_moved]).max(initial=0)
        is_near = steps < 1 and (np.abs(way) <= _STILL_SHARE * self._span)[is_moved].all()
        frames = 1
        if not (is_near and np.isfinite(self._span[is_moved]).all()):
            frames = max(math.ceil(steps * math.pi / 2), self._frames_in(least_sec))
        for frame in range(1, frames + 1):
            share = (1 - math.cos(math.pi * frame / frames)) / 2
            self._last = self._mover.send(self._space.clip(start + np.float32(share) * way))
            yield
        for _ in range(self._frames_in(_CATCH_UP_SEC)):
            before = self._last
            self._last = self._mover.send(goal)
            yield
            if np.allclose(self._last, before):
                return

    def _arrive(self, home: Array) -> Iterator[None]:
        for _ in range(self._frames_in(_ARRIVE_SEC)):
            measured = self._mover.measured()
            if measured is None:
                return
            is_there = np.abs(self._space.difference(measured, home)) <= self._max_step
            if (is_there | self._is_gripper).all():
                return
            self._mover.send(home)
            yield

    def _frames_in(self, seconds: float) -> int:
        return math.ceil(seconds * self._mover.control_hz)


def _opens_upward(driver: Driver) -> Mask:
    """(A,): the grippers that LeRobot calibrates from 0, which is closed, to 100."""
    names = driver.declared.get("action_names") or [""] * driver.size
    joints = driver.declared.get("calibration", {})
    return np.array([name in joints and joints[name]["unit"] == "0 to 100" for name in names])
