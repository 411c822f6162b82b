"""The chain from the remote policy to the local one, and from there to holding still."""

from typing import Literal

import numpy as np

from smoothrl.config.schema import LocalConfig
from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Controller

Mode = Literal["remote", "fallback", "hold"]


class Fallback:
    """Time is counted in frames. The loop stops the robot once it has held for too long."""

    def __init__(self, config: LocalConfig, control_hz: float, steps_per_frame: int) -> None:
        timeout_sec = np.inf if config.timeout_sec is None else config.timeout_sec
        self._timeout = timeout_sec * control_hz
        self._most_alone = config.alone_sec * control_hz
        self._fade_steps = max(1, round(config.fade_sec * control_hz * steps_per_frame))
        self.reset()

    def reset(self) -> None:
        self._overdue = 0  # frames since a chunk was last on time
        self._alone = 0  # frames since the remote policy was lost
        self._faded = 0  # steps since a hand-back
        self._was_remote = True
        self._gap: Array | None = None

    def mode(self, controller: Controller, is_emergency: bool) -> Mode:
        """Once a frame, with what the scheduler has for it."""
        self._overdue = self._overdue + 1 if controller in ("reserve", "hold") else 0
        is_lost = controller == "hold" or self._overdue > self._timeout
        self._alone = self._alone + 1 if is_lost else 0
        if self._alone > self._most_alone:
            return "hold"
        return "fallback" if (is_lost or is_emergency) and controller != "human" else "remote"

    def faded(self, action: Array, mode: Mode, last: Array | None, space: ActionSpace) -> Array:
        """Once a step. After a hand-back, the gap to the last action closes along an S-curve."""
        if mode != "remote":
            self._gap = None
        elif not self._was_remote and last is not None:
            self._gap = space.difference(last, action) * ~space.is_binary
            self._faded = 0
        self._was_remote = mode == "remote"
        if self._gap is None or self._faded == self._fade_steps:
            return action
        self._faded += 1
        share = self._faded / self._fade_steps
        return action + self._gap * np.float32(1 - share**2 * (3 - 2 * share))
