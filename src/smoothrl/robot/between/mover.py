"""Commands outside an episode. They pass the filter and the monitors that the policy's do."""

import numpy as np

from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.core.arrays import is_finite
from smoothrl.core.errors import Halt
from smoothrl.core.protocols import Array, Clock
from smoothrl.core.timing import Timing
from smoothrl.robot.actuation import Actuator
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.driver.positions import PositionKey, find_positions
from smoothrl.robot.following import Following
from smoothrl.run.commands import CommandState


class Mover:
    """Moves a robot that is at rest, a frame at a time. Nothing is recorded."""

    def __init__(
        self,
        driver: Driver,
        safety_filter: SafetyFilter,
        following: Following,
        actuator: Actuator,
        timing: Timing,
        clock: Clock,
        commands: CommandState,
    ) -> None:
        self.safety_filter = safety_filter
        self.control_hz = timing.control_hz
        self.is_gripper = safety_filter.space.grippers(driver.declared.get("action_names") or ())
        self._driver = driver
        self._following = following
        self._actuator = actuator
        self._period_ns = timing.duration_ns(1)
        self._clock = clock
        self._commands = commands
        self._key: PositionKey | None = None
        self._motion = Motion()
        self._due_ns = 0

    def locate(self) -> Array | None:
        """The action (A,) that holds the robot where it is now, if it says where that is.

        Only a reset shows which part of an observation is in the commands' units. So the robot is
        reset the first time, and every time if it cannot be read at rest.
        """
        driver = self._driver
        if driver.has_reset and driver.look_again():
            pose = self.measured()
            if pose is not None:
                return pose
        driver.reset(0)
        space = self.safety_filter.space
        is_target = ~(space.is_delta | space.drives)
        if not is_target.any():
            return np.zeros_like(space.low)
        if driver.start is not None:
            near = self.safety_filter.max_step
            self._key = find_positions(driver.seen, driver.declared, driver.start, is_target, near)
        return driver.start

    def measured(self) -> Array | None:
        """(A,), by the latest observation. None unless that has every position."""
        positions = self._driver.joint_positions()
        if positions is None and self._key:
            positions = self._key.read(self._driver.seen)
        if positions is None:
            positions = np.full(self._driver.size, np.nan, np.float32)
        pose = self.safety_filter.space.held(positions)
        return pose if is_finite(pose) else None

    def gripping(self, pose: Array) -> Array:
        """What `locate` has given, with each gripper at its last command, which is its grip.

        One that a person has since opened by hand is left where it is.
        """
        command = self._driver.standing
        before = self._following.last_position
        if command is None or before is None:
            return pose
        space = self.safety_filter.space
        opened_by = np.abs(pose - command) - np.abs(before - command)
        is_untouched = opened_by <= self.safety_filter.max_step
        is_target = ~(space.is_delta | space.drives)
        return np.where(self.is_gripper & is_target & is_untouched, command, pose)

    def begin(self, pose: Array) -> None:
        """Start from rest, at what `locate` has just given."""
        self._driver.resume_at(pose)
        self._following.reset()
        self._actuator.reset()
        self._motion = Motion(pose, pose)
        self._due_ns = self._clock.now_ns()

    def send(self, wanted: Array) -> Array:
        """One frame, toward this action (A,). Returns the one that ran."""
        self.obey()
        self._driver.refresh()
        wanted = self._following.held_near(self.safety_filter.checked(wanted))
        action = self.safety_filter.admit(wanted, self._motion)
        sent = self._actuator.send(action, self._actuator.mode("human"), self._due_ns)
        self._due_ns = max(self._due_ns, sent.time_ns) + self._period_ns
        executed = sent.step.executed
        self._motion = self.safety_filter.after(self._motion, wanted, executed)
        if fault := self._following.frame():
            self._commands.fault(fault)
        self.obey()
        return executed

    def wait(self, frames: int) -> None:
        """Sending nothing."""
        for _ in range(frames):
            self._clock.sleep_until(self._clock.now_ns() + self._period_ns)
            self.obey()

    def obey(self) -> None:
        """There is no episode to finish, so even a plain pause stops the robot at once."""
        self._commands.check()
        if self._commands.must_rest:
            raise Halt
