"""A LeRobot `Teleoperator`, such as a leader arm, and how it takes over."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smoothrl.adapters.leader_link import LeaderLink
from smoothrl.adapters.leader_trigger import Trigger
from smoothrl.adapters.lerobot_devices import connect, device_config, disconnect
from smoothrl.adapters.teleoperators import TOGGLE_KEY, RobotInfo
from smoothrl.core import imports
from smoothrl.core.errors import InputError, SafetyStop, describe
from smoothrl.core.protocols import Array, Message
from smoothrl.records.actions import is_named_as_gripper

_KEY = "intervention.kwargs"
_STALE_SEC = 0.5  # without a reading, after which the device counts as lost
# What LeRobot's gamepad and keyboard_ee give at rest. Each goes from one below that to one above.
_STICKS = {"delta_x": 0, "delta_y": 0, "delta_z": 0, "gripper": 1}
_RANGE_SEC = 2.0  # for its motors to cross a joint's whole range, as in LeRobot's hand-over
_LEAST_SEC = 0.5  # for a shorter way, so that it does not jerk in the hand
_TREMOR_SHARE = 0.5  # of a frame's usual motion, within which a hand has not begun to steer
_NO_ACTIONS = {
    "keyboard": "the names of keys; use keyboard_ee, or intervention.source=keyboard",
    "phone": "a pose, which needs inverse kinematics; wrap both in a module:callable",
}


class Leader:
    """`teleop` is its config, as LeRobot's commands take it, or a `module:callable`.

    `names` are its actions in the robot's order, or null for a dimension that it does not steer.

    At a takeover the robot holds still while the leader's motors, if it has any, bring it to the
    robot's pose. A position then moves by as much as the leader does, so what is left between the
    two causes no jump.
    """

    _given: Array | None  # the last action or offset (A,), during a takeover
    _start: Array | None  # the leader's readings (A,) at the hand-over

    def __init__(
        self,
        robot: RobotInfo,
        teleop: Mapping[str, Any] | str,
        names: Sequence[str | None] | None = None,
    ) -> None:
        self._robot = robot
        device = _make(teleop)
        if hasattr(device, "current_pressed"):
            device.current_pressed = _HeldKeys()
        connect(device)
        try:
            offered = _offered(device)
            names = list(names or robot.action_names or offered)
            if len(names) != len(robot.speed) or not set(names) <= {*offered, None}:
                raise InputError(
                    f"the teleoperator's actions are {', '.join(offered)}; list {len(robot.speed)} "
                    f"of them in {_KEY}.names, in the robot's order, with null for a dimension "
                    "that it does not steer"
                )
            self._link = LeaderLink(device, names, ~robot.is_delta, robot.control_hz)
        except BaseException:
            disconnect(device)
            raise
        self._sort_dimensions(names, _STICKS if "delta_x" in offered else {})
        self.reset()
        self.help = f"{TOGGLE_KEY} gives the teleoperator control, and hands it back"

    def _sort_dimensions(self, names: list[str | None], sticks: Message) -> None:
        robot = self._robot
        self._centre = np.array([sticks.get(name or "", 0) for name in names], np.float32)
        self._is_jogged = np.array([name in sticks for name in names]) & ~robot.is_delta
        is_named = np.array([name is not None for name in names])
        self._is_followed = is_named & ~(self._is_jogged | robot.is_delta)
        followed = np.flatnonzero(self._is_followed).tolist()
        self._grippers = [i for i in followed if is_named_as_gripper(names[i] or "")]
        # Only then is a pose of the robot's also one of the leader's. LeKiwi's names add "arm_".
        self._is_twin = bool(robot.action_names and followed) and all(
            robot.action_names[i].endswith(names[i] or "") for i in followed
        )

    def reset(self) -> None:
        self._robot.keys.clear()
        self._is_toggled = False
        self._hand_back()

    def is_wanted(self) -> bool:
        """Whether the operator has asked for control, and has not handed it back."""
        keys = self._robot.keys
        while keys:
            if keys.popleft() == TOGGLE_KEY:
                self._is_toggled = not self._is_toggled
        return self._is_toggled

    @property
    def is_lining_up(self) -> bool:
        """Whether the robot waits for the leader's motors."""
        return self._given is not None and self._start is None

    def read(self, observation: Any, proposed: Array) -> Array | None:
        is_driven = self._link.is_driven  # first, so that the reading is from after its move
        reading = self._link.latest
        if not (self.is_wanted() or reading.is_pressed):
            self._hand_back()
            return None
        if time.monotonic() - reading.at > _STALE_SEC:
            raise SafetyStop(f"lost the teleoperator: {self._link.failure}")
        if self._given is None:
            self._take_over(reading.values)
            is_driven = self._link.is_driven
        if is_driven:
            return self._origin
        if self._start is None:
            self._hand_over(reading.values)
        self._given = self._steered(reading.values, proposed)
        return self._given

    def close(self) -> None:
        self._link.close()

    def _take_over(self, values: Array) -> None:
        robot = self._robot
        self._origin = robot.held.copy() if robot.is_absolute else np.zeros_like(robot.held)
        self._given = self._origin.copy()
        if robot.is_absolute and self._is_twin and self._link.has_motors:
            span = robot.space.high.astype(float) - robot.space.low
            known = np.isfinite(span) & (span > 0)
            shares = np.abs(robot.held - values) / np.where(known, span, np.inf)
            share = np.where(known, shares, 1)[self._is_followed].max()
            seconds = max(_LEAST_SEC, _RANGE_SEC * min(share, 1))
            self._link.drive_to(np.where(self._is_followed, robot.held, np.nan), seconds)

    def _hand_over(self, values: Array) -> None:
        self._start = values
        self._has_moved = False
        self._triggers = {}
        if self._is_twin:
            held = self._robot.held
            self._triggers = {i: Trigger(float(held[i]), float(values[i])) for i in self._grippers}

    def _hand_back(self) -> None:
        self._link.let_go()
        self._given = None
        self._start = None

    def _steered(self, values: Array, proposed: Array) -> Array:
        robot = self._robot
        assert self._start is not None and self._given is not None
        moved = np.where(self._is_followed, values - self._start, 0)
        if (np.abs(moved) > _TREMOR_SHARE * np.abs(robot.speed)).any():
            self._has_moved = True
        wanted = self._origin.copy()
        if self._has_moved:
            wanted += moved
            for i in self._grippers:
                wanted[i] = self._grip(i, float(wanted[i]), float(values[i]), proposed)
        # A stick has no position to follow, so it sets a position's speed.
        start = robot.held if robot.is_absolute else self._given
        wanted = np.where(self._is_jogged, start + robot.speed * (values - self._centre), wanted)
        return np.asarray(np.where(robot.is_delta, values, wanted), np.float32)

    def _grip(self, i: int, clutched: float, reading: float, proposed: Array) -> float:
        """A trigger at its end stop cannot move further, so a clutch alone may never open."""
        robot = self._robot
        assert self._given is not None

        def bounded(value: float) -> float:
            return float(np.clip(value, robot.space.low[i], robot.space.high[i]))

        if i not in self._triggers:
            if not robot.is_absolute:
                return clutched
            self._origin[i] += bounded(clutched) - clutched  # the clutch slips at the bounds
            return bounded(clutched)
        if not self._triggers[i].has_taken_over(reading):
            return float(self._origin[i])
        if robot.is_absolute:
            return reading
        added = float(self._given[i]) if robot.space.accumulates[i] else 0.0
        return added + bounded(reading) - bounded(float(proposed[i]))


class _HeldKeys(dict[Any, bool]):
    """In place of the dict in which LeRobot's keyboards keep their keys.

    `get_teleop_events` clears that one, though a key is still held. And a released key that stayed
    in it would cancel the opposite key.
    """

    def __setitem__(self, key: Any, is_held: bool) -> None:
        self.pop(key, None)
        if is_held:
            super().__setitem__(key, True)

    def clear(self) -> None:
        pass


def _offered(device: Any) -> list[str]:
    """LeRobot's keyboards and gamepad "connect" though there is nothing to read."""
    try:
        return list(device.get_action())
    except Exception as error:
        raise InputError(
            f"cannot read the teleoperator {device}; a gamepad must be plugged in, and on Linux a "
            f"keyboard needs an X11 display ({describe(error)})"
        ) from error


def _make(teleop: Mapping[str, Any] | str) -> Any:
    if isinstance(teleop, str):
        return imports.build(teleop, {}, f"{_KEY}.teleop")
    config = device_config("teleoperators", "TeleoperatorConfig", teleop, f"{_KEY}.teleop")
    if gives := _NO_ACTIONS.get(config.type):
        raise InputError(f"{_KEY}.teleop: LeRobot's {config.type} gives no action, but {gives}")
    from lerobot.teleoperators import make_teleoperator_from_config

    return make_teleoperator_from_config(config)
