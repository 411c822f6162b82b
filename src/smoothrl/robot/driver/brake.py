"""Stopping a robot that takes velocities, and has no safe stop of its own."""

import time
from collections.abc import Iterator

import numpy as np

from smoothrl.control.safety_filter import SafetyFilter
from smoothrl.core.protocols import Array

_LONGEST_SEC = 2.0  # after which the velocity is zero, whatever the acceleration limit
_MOST_STEPS = 10_000


class Brake:
    def __init__(self, limits: SafetyFilter, period_sec: float, steps_per_frame: int) -> None:
        """On the virtual clock the period is 0."""
        self._space, self._period_sec = limits.space, period_sec / steps_per_frame
        change = np.where(self._space.is_velocity, limits.max_accel, limits.max_step)
        self._change = change / np.float32(steps_per_frame)

    def commands(self, last: Array) -> Iterator[Array]:
        """From the last command down to rest, a period apart."""
        held, speed = self._space.held(last), np.where(self._space.drives, last, np.float32(0))
        steps = (
            min(_MOST_STEPS, int(_LONGEST_SEC / self._period_sec))
            if self._period_sec
            else _MOST_STEPS
        )
        while speed.any():
            steps -= 1
            speed = (speed - speed.clip(-self._change, self._change)) * (steps > 0)
            yield held + speed
            time.sleep(self._period_sec * bool(speed.any()))
