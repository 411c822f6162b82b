"""A LeRobot `Teleoperator`, such as a leader arm."""

import inspect
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smoothrl.adapters.lerobot import device_config
from smoothrl.adapters.teleoperators import TOGGLE_KEY, RobotInfo
from smoothrl.core import imports
from smoothrl.core.errors import InputError, SafetyStop, describe
from smoothrl.core.protocols import Array, Message

_KEY = "intervention.kwargs"
_STALE_SEC = 0.5


class Leader:
    """`teleop` is its config, as LeRobot's commands take it, or a `module:callable`.

    `names` are its actions in the robot's order, if the robot names them otherwise. A position
    moves by as much as the leader has since the takeover, so the two need not be lined up.
    """

    def __init__(
        self, robot: RobotInfo, teleop: Mapping[str, Any] | str, names: Sequence[str] | None = None
    ) -> None:
        self._robot = robot
        self._device = device = _make(teleop)
        if not device.is_connected:
            # Calibrating would ask questions in the terminal. Not every device can be told not to.
            can_skip = "calibrate" in inspect.signature(device.connect).parameters
            device.connect(**({"calibrate": False} if can_skip else {}))
        try:
            if device.is_calibrated is False:  # LeRobot's keyboard says None
                raise InputError(f"{device} is not calibrated; run lerobot-calibrate first")
            offered = list(device.get_action())
            self._names = list(names or robot.action_names or offered)
            if len(self._names) != len(robot.speed) or not set(self._names) <= set(offered):
                raise InputError(
                    f"the teleoperator's actions are {', '.join(offered)}; list {len(robot.speed)} "
                    f"of them in {_KEY}.names, in the robot's order"
                )
            self._poll()
        except BaseException:
            device.disconnect()
            raise
        self._failure, self._is_over = "it has stopped answering", threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, daemon=True)
        self._thread.start()
        self.reset()
        self.help = f"{TOGGLE_KEY} gives the teleoperator control, and hands it back"

    def reset(self) -> None:
        self._robot.keys.clear()
        self._is_toggled = False
        self._clutch: Array | None = None

    def read(self, observation: Any, proposed: Array) -> Array | None:
        robot, (read_at, action, is_pressed) = self._robot, self._latest
        while robot.keys:
            self._is_toggled ^= robot.keys.popleft() == TOGGLE_KEY
        if not (self._is_toggled or is_pressed):
            self._clutch = None
            return None
        if time.monotonic() - read_at > _STALE_SEC:
            raise SafetyStop(f"lost the teleoperator: {self._failure}")
        if self._clutch is None:
            self._clutch = np.where(robot.is_delta, 0, robot.held * robot.is_absolute - action)
        return action + self._clutch

    def close(self) -> None:
        self._is_over.set()
        self._thread.join(_STALE_SEC)
        self._device.disconnect()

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
        values = np.array([action[name] for name in self._names], np.float32)
        self._latest = time.monotonic(), values, is_pressed


def _make(teleop: Mapping[str, Any] | str) -> Any:
    if isinstance(teleop, str):
        return imports.build(teleop, {}, f"{_KEY}.teleop")
    config = device_config("teleoperators", "TeleoperatorConfig", teleop, f"{_KEY}.teleop")
    from lerobot.teleoperators import make_teleoperator_from_config

    return make_teleoperator_from_config(config)
