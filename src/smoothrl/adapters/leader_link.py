"""The one thread that talks to a teleoperator: it reads it, and drives its motors."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from smoothrl.adapters.leader_encoders import Encoders
from smoothrl.adapters.lerobot_devices import disconnect
from smoothrl.core.errors import describe
from smoothrl.core.protocols import Array, Mask, Message

_SETTLE_SEC = 0.2  # for servos that lag behind their last goal
_JOIN_SEC = 0.5  # for the thread to end, if the bus has hung


@dataclass(frozen=True)
class Reading:
    """A teleoperator at one moment."""

    at: float  # on the monotonic clock
    values: Array  # (A,), in the robot's order
    is_pressed: bool  # its own button for a takeover


@dataclass
class _Move:
    goals: dict[str, float]
    seconds: float
    began_at: float | None = None
    start: Message | None = None
    is_done: bool = False


class LeaderLink:
    """A call over a serial bus takes milliseconds, which the tick does not have."""

    def __init__(
        self, device: Any, names: Sequence[str | None], is_joint: Mask, control_hz: float
    ) -> None:
        self._device = device
        self._names = names
        self._encoders = Encoders(is_joint)
        self._period_sec = 0.5 / control_hz
        # As LeRobot tells them.
        self.has_motors = bool(getattr(device, "feedback_features", None)) and all(
            hasattr(device, method) for method in ("enable_torque", "disable_torque")
        )
        self.failure = "it has stopped answering"
        self._move: _Move | None = None
        self._has_torque = False
        self._poll()
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def drive_to(self, pose: Array, seconds: float) -> None:
        """Move there (A,), but not where it is NaN, and then let go."""
        pairs = zip(self._names, pose.tolist(), strict=True)
        goals = {name: goal for name, goal in pairs if name and not math.isnan(goal)}
        self._move = _Move(goals, seconds)

    @property
    def is_driven(self) -> bool:
        return self._move is not None and not self._move.is_done

    def let_go(self) -> None:
        self._move = None

    def close(self) -> None:
        self._is_over.set()
        self._thread.join(_JOIN_SEC)
        with suppress(Exception):  # a leader that is unplugged must still be closed
            self._release()
        disconnect(self._device)

    def _work(self) -> None:
        while not self._is_over.wait(self._period_sec):
            move = self._move
            try:
                is_moving = move is not None and not move.is_done and self._advance(move)
                if not is_moving:
                    self._release()
                self._poll()
            except Exception as error:
                self.failure = describe(error)
                continue
            if move and not is_moving:
                move.is_done = True

    def _advance(self, move: _Move) -> bool:
        """Send the next goals, along half a cosine. False once the move is over."""
        if move.start is None or move.began_at is None:
            move.start = self._action
            self._has_torque = True  # first, so that a call that fails halfway is undone too
            self._device.send_feedback(move.start)  # or torque would pull it to some older goal
            self._device.enable_torque()
            move.began_at = time.monotonic()
        elapsed_sec = time.monotonic() - move.began_at
        share = (1 - math.cos(math.pi * min(1, elapsed_sec / move.seconds))) / 2
        start = move.start
        goals = {name: start[name] + share * (to - start[name]) for name, to in move.goals.items()}
        self._device.send_feedback(start | goals)
        return elapsed_sec < move.seconds + _SETTLE_SEC

    def _release(self) -> None:
        if self._has_torque:
            self._device.disable_torque()
            self._has_torque = False

    def _poll(self) -> None:
        self._action: Message = dict(self._device.get_action())
        events: Message = getattr(self._device, "get_teleop_events", dict)()
        is_pressed = any(
            v for k, v in events.items() if getattr(k, "value", k) == "is_intervention"
        )
        values = np.array([self._action[name] if name else 0 for name in self._names], np.float32)
        self.latest = Reading(time.monotonic(), self._encoders.unwrapped(values), is_pressed)
