"""Devices that set a speed: the keyboard and the gamepad."""

import contextlib
import os
import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smoothrl.config.schema.fields import per_dimension
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.actions import ActionSpace

TOGGLE_KEY = "i"

_PAIRS = ("hl", "jk", "nm", "zx", "cv", "ty", "uo", "gb")  # down and up, for each dimension
_TAKEN = f" XsfdpPrq\n{TOGGLE_KEY}"  # by the operator's other commands
_PRESS_SEC = 0.1  # a terminal reports no release, and repeats a held key more often than this
_EVENT = struct.Struct("IhBB")  # Linux's js_event: time, value, type, number
_BUTTON = 1  # JS_EVENT_BUTTON
_AXIS = 2  # JS_EVENT_AXIS
_INITIAL = 0x80  # JS_EVENT_INIT, set on the events that give the state at opening
_FULL_TILT = 32767
_STICK_AXES = (0, 1, 4, 3)  # on most pads, 2 and 5 are triggers


@dataclass
class RobotInfo:
    """What a device knows of the robot that it steers."""

    is_absolute: bool
    is_delta: Mask
    speed: Array  # (A,), a frame's motion at full deflection
    control_hz: float
    action_names: Sequence[str]
    keys: deque[str]  # typed in the run's terminal
    held: Array  # (A,), the action that would keep the robot as it is
    space: ActionSpace


class _Jog(ABC):
    is_lining_up = False  # as only a leader with motors can be

    def __init__(self, robot: RobotInfo) -> None:
        self._robot = robot
        self._offset = np.zeros_like(robot.speed)

    @abstractmethod
    def deflection(self) -> Array | None:
        """(A,) from -1 to 1, or None while the person is not steering."""

    @abstractmethod
    def is_wanted(self) -> bool:
        """Whether the operator asks for control of a robot that is at rest."""

    def reset(self) -> None:
        self._offset = np.zeros_like(self._offset)

    def read(self, observation: Any, proposed: Array) -> Array | None:
        robot = self._robot
        deflection = self.deflection()
        if deflection is None:
            self._offset = np.zeros_like(self._offset)
            return None
        start = robot.held if robot.is_absolute else np.where(robot.is_delta, 0, self._offset)
        self._offset = start + robot.speed * deflection
        return self._offset


class Keyboard(_Jog):
    """`keys` has two characters for each dimension, for down and for up, or null."""

    def __init__(self, robot: RobotInfo, keys: Sequence[str | None] = _PAIRS) -> None:
        super().__init__(robot)
        pairs = {i: pair for i, pair in enumerate(keys[: len(robot.speed)]) if pair is not None}
        typed = "".join(map(str, pairs.values()))
        are_pairs = all(isinstance(pair, str) and len(pair) == 2 for pair in pairs.values())
        are_free = len(set(typed) - set(_TAKEN)) == len(typed)
        if not (are_pairs and are_free):
            raise InputError(
                "intervention.kwargs.keys must give two characters for each dimension, such as "
                f"[hl, jk], all different and none of '{''.join(_TAKEN.split())}' or space"
            )
        self._moves: dict[str, tuple[int, int]] = {}  # each key's dimension and sign
        for dimension, pair in pairs.items():
            self._moves[pair[0]] = (dimension, -1)
            self._moves[pair[1]] = (dimension, 1)
        self._frames = max(1, round(_PRESS_SEC * robot.control_hz))
        self.reset()
        self.help = f"steer with {', '.join('/'.join(pair) for pair in pairs.values())}"
        if robot.is_absolute:
            self.help += f"; {TOGGLE_KEY} hands back"

    def reset(self) -> None:
        super().reset()
        self._robot.keys.clear()
        self._left = np.zeros(len(self._offset), int)  # frames of motion, with its sign
        self._has_taken_over = False

    def is_wanted(self) -> bool:
        """A stray letter must not move a robot that has hands around it."""
        keys = self._robot.keys
        while keys and keys[0] != TOGGLE_KEY:
            keys.popleft()
        return bool(keys)

    def deflection(self) -> Array | None:
        while self._robot.keys:
            key = self._robot.keys.popleft()
            if key == TOGGLE_KEY:
                self._has_taken_over = self._robot.is_absolute and not self._has_taken_over
                self._left[:] = 0
            elif key in self._moves:
                dimension, sign = self._moves[key]
                self._left[dimension] = sign * self._frames
                self._has_taken_over = self._robot.is_absolute
        signs = np.sign(self._left)
        self._left -= signs
        return signs.astype(np.float32) if signs.any() or self._has_taken_over else None


class Gamepad(_Jog):
    """A Linux joystick, which steers while `button` is held. `axes` has one for each dimension."""

    def __init__(
        self,
        robot: RobotInfo,
        device: str = "/dev/input/js0",
        button: int = 5,
        axes: Sequence[int | None] | None = None,
        deadzone: float = 0.1,
    ) -> None:
        super().__init__(robot)
        size = len(robot.speed)
        sticks = [_STICK_AXES[i] if i < len(_STICK_AXES) else None for i in range(size)]
        self._axes = per_dimension(axes or sticks, size, "intervention.kwargs.axes").tolist()
        numbers = [button, *(axis for axis in self._axes if axis is not None)]
        if not (all(n in range(256) for n in numbers) and 0 <= deadzone < 1):
            raise InputError(
                "in intervention.kwargs, button and axes must be numbers from 0 to 255, and "
                "deadzone at least 0 and under 1"
            )
        self._device = device
        self._button = button
        self._deadzone = deadzone
        self._values: dict[tuple[int, int | None], int] = {}
        try:
            self._descriptor = os.open(os.fspath(device), os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputError(
                f"cannot open the gamepad {device}: {error.strerror}; plug it in, or name it in "
                "intervention.kwargs.device. Outside Linux, use LeRobot's gamepad"
            ) from None
        self.help = f"hold button {button} of the gamepad to steer"

    def deflection(self) -> Array | None:
        try:
            with contextlib.suppress(BlockingIOError):
                events = os.read(self._descriptor, 1024 * _EVENT.size)
                if not events:
                    raise EOFError
                for _, value, kind, number in _EVENT.iter_unpack(events):
                    self._values[kind & ~_INITIAL, number] = value
        except (OSError, EOFError):
            raise SafetyStop(f"the gamepad {self._device} is gone; plug it in again") from None
        if not self._values.get((_BUTTON, self._button)):
            return None
        tilt = np.array([self._values.get((_AXIS, axis), 0) for axis in self._axes]) / _FULL_TILT
        beyond = (np.abs(tilt) - self._deadzone).clip(0) / (1 - self._deadzone)
        return np.asarray(np.sign(tilt) * beyond.clip(max=1), np.float32)

    def is_wanted(self) -> bool:
        return self.deflection() is not None

    def close(self) -> None:
        os.close(self._descriptor)
