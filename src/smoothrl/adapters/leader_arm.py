"""A LeRobot `Teleoperator`, such as a leader arm."""

import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smoothrl.adapters.lerobot_devices import connect, device_config, disconnect
from smoothrl.adapters.teleoperators import TOGGLE_KEY, RobotInfo
from smoothrl.core import imports
from smoothrl.core.errors import InputError, SafetyStop, describe
from smoothrl.core.protocols import Array, Mask, Message
from smoothrl.records.actions import TURN

_KEY = "intervention.kwargs"
_STALE_SEC = 0.5  # without a reading, after which the device counts as lost
# What LeRobot's gamepad and keyboard_ee give at rest. Each goes from one below that to one above.
_STICKS = {"delta_x": 0, "delta_y": 0, "delta_z": 0, "gripper": 1}
_DEGREES = 360.0  # of a turn
_NORMALISED = 200.0  # a turn of a joint without end stops, in LeRobot's range of -100 to 100
_TICKS = 4096.0  # a turn of a servo's raw encoder
_SEAM_SHARE = 0.75  # of a turn, which no hand moves between two readings
_NO_ACTIONS = {
    "keyboard": "the names of keys; use keyboard_ee, or intervention.source=keyboard",
    "phone": "a pose, which needs inverse kinematics; wrap both in a module:callable",
}


class Leader:
    """`teleop` is its config, as LeRobot's commands take it, or a `module:callable`.

    `names` are its actions in the robot's order, or null for a dimension that it does not steer. A
    position moves by as much as the leader has since the takeover, so the two need not be lined up.
    """

    def __init__(
        self,
        robot: RobotInfo,
        teleop: Mapping[str, Any] | str,
        names: Sequence[str | None] | None = None,
    ) -> None:
        self._robot = robot
        device = _make(teleop)
        self._device = device
        self._encoders = _Encoders(~robot.is_delta)
        if hasattr(device, "current_pressed"):
            device.current_pressed = _HeldKeys()
        connect(device)
        try:
            offered = _offered(device)
            self._names = list(names or robot.action_names or offered)
            if len(self._names) != len(robot.speed) or not set(self._names) <= {*offered, None}:
                raise InputError(
                    f"the teleoperator's actions are {', '.join(offered)}; list {len(robot.speed)} "
                    f"of them in {_KEY}.names, in the robot's order, with null for a dimension "
                    "that it does not steer"
                )
            self._poll()
        except BaseException:
            disconnect(device)
            raise
        sticks: Message = _STICKS if "delta_x" in offered else {}
        self._is_jogged = np.array([name in sticks for name in self._names]) & ~robot.is_delta
        self._centre = np.array([sticks.get(name or "", 0) for name in self._names], np.float32)
        self._failure = "it has stopped answering"
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()
        self.reset()
        self.help = f"{TOGGLE_KEY} gives the teleoperator control, and hands it back"

    def reset(self) -> None:
        self._robot.keys.clear()
        self._is_toggled = False
        self._clutch: Array | None = None  # what is added to the leader's action

    def read(self, observation: Any, proposed: Array) -> Array | None:
        robot = self._robot
        read_at, action, is_pressed = self._latest
        while robot.keys:
            if robot.keys.popleft() == TOGGLE_KEY:
                self._is_toggled = not self._is_toggled
        if not (self._is_toggled or is_pressed):
            self._clutch = None
            return None
        if time.monotonic() - read_at > _STALE_SEC:
            raise SafetyStop(f"lost the teleoperator: {self._failure}")
        followed = np.where(self._is_jogged, 0, action)
        if self._clutch is None:
            offset = robot.held - followed if robot.is_absolute else -followed
            self._clutch = np.where(robot.is_delta, 0, offset)
        # A stick has no position to follow, so it sets a position's speed.
        start = robot.held if robot.is_absolute else self._clutch
        jogged = start + robot.speed * (action - self._centre)
        self._clutch = np.where(self._is_jogged, jogged, self._clutch)
        return np.asarray(followed + self._clutch, np.float32)

    def close(self) -> None:
        self._is_over.set()
        self._thread.join(_STALE_SEC)
        disconnect(self._device)

    def _keep_polling(self) -> None:
        """A read over a serial bus takes milliseconds, which the tick does not have."""
        while not self._is_over.wait(0.5 / self._robot.control_hz):
            try:
                self._poll()
            except Exception as error:
                self._failure = describe(error)

    def _poll(self) -> None:
        action = self._device.get_action()
        events: Message = getattr(self._device, "get_teleop_events", dict)()
        is_pressed = any(
            v for k, v in events.items() if getattr(k, "value", k) == "is_intervention"
        )
        values = np.array([action[name] if name else 0 for name in self._names], np.float32)
        self._latest = time.monotonic(), self._encoders.unwrapped(values), is_pressed


class _Encoders:
    """Follows each joint across its encoder's seam.

    A teleoperator declares no units. But a reading that jumps by nearly a turn of some unit has
    crossed the seam, and so names the unit.
    """

    def __init__(self, is_joint: Mask) -> None:
        self._is_joint = is_joint
        self._last: Array | None = None
        self._largest = np.zeros(len(is_joint), np.float32)  # of each joint's readings so far
        self._added = np.zeros(len(is_joint), np.float32)  # whole turns

    def unwrapped(self, readings: Array) -> Array:
        """(A,). Call it with every reading."""
        last = readings if self._last is None else self._last
        self._last = readings
        self._largest = np.fmax(self._largest, np.abs(readings))
        jumps = readings - last
        for i in np.flatnonzero(self._is_joint).tolist():
            for turn in self._possible_turns(i):
                if abs(abs(jumps[i]) - turn) < (1 - _SEAM_SHARE) * turn:
                    self._added[i] -= np.sign(jumps[i]) * turn
        return readings + self._added

    def _possible_turns(self, joint: int) -> list[float]:
        turns = [_DEGREES, _TICKS]
        if self._largest[joint] <= _NORMALISED / 2:
            turns.append(_NORMALISED)
        # A hand can move 6 degrees between two readings, so the other joints must agree.
        is_small = self._largest <= TURN
        if is_small[joint] and is_small[self._is_joint].mean() > 0.5:
            turns.append(TURN)
        return turns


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
