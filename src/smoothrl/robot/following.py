"""Checking, frame by frame, that a real robot follows its commands."""

import numpy as np

from smoothrl.config.schema import Config
from smoothrl.config.schema.fields import per_dimension
from smoothrl.control.gap_monitor import GapMonitor
from smoothrl.control.safety_filter import SafetyFilter
from smoothrl.core.protocols import Array
from smoothrl.records import events
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.driver.positions import PositionKey, find_positions


class Following:
    """Gives the gap monitor the positions that the robot reports, if it reports any."""

    def __init__(
        self, config: Config, driver: Driver, safety_filter: SafetyFilter, emit: events.Emit
    ) -> None:
        gap_steps = per_dimension(config.monitors.gap_steps, driver.size, "monitors.gap_steps")
        names = driver.declared.get("action_names") or ()
        self._monitor = GapMonitor(gap_steps, safety_filter, names, config.timing.control_hz)
        self._driver = driver
        self._max_step = safety_filter.max_step
        self._is_on = not driver.config.is_ours and bool(self._monitor.watched.any())
        self._key: PositionKey | None = None
        self._emit = emit
        self._has_told_of_gripper = False
        self._sends_commands = not config.local.policy  # and no goals, which may lie far off
        self.last_position: Array | None = None  # (A,), at the latest frame

    def reset(self) -> None:
        """After the robot's."""
        driver = self._driver
        self.last_position = None
        if self._is_on:
            watched = self._monitor.watched
            self._monitor.reset(driver.start)
            self._key = find_positions(
                driver.seen, driver.declared, driver.start, watched, self._max_step
            )

    def held_near(self, wanted: Array) -> Array:
        """So that a controller which drops commands, however briefly, has little to catch up."""
        if self.last_position is not None and self._sends_commands:
            return self._monitor.held_near(wanted)
        return wanted

    def frame(self) -> str | None:
        """The reason to halt, if any. The stop that follows then holds the arm where it is."""
        command = self._driver.standing
        if not self._is_on or command is None:
            return None
        position = self._position()
        self.last_position = position
        if position is None:
            return None
        fault = self._monitor.frame(command, position)
        if not self._has_told_of_gripper:
            self._tell_of_gripper()
        if fault:
            self._driver.drop_targets(np.where(self._monitor.watched, position, np.float32(np.nan)))
        return fault

    def _tell_of_gripper(self) -> None:
        if stall := self._monitor.stalled_gripper():
            self._has_told_of_gripper = True
            self._emit(events.Warning(stall))

    def _position(self) -> Array | None:
        position = self._driver.joint_positions()
        if position is None and self._key:
            return self._key.read(self._driver.seen)
        return position
