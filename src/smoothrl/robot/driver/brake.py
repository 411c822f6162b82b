"""Stopping a robot that takes velocities, and has no safe stop of its own."""

import time
from collections.abc import Iterator

import numpy as np

from smoothrl.control.safety_filter import SafetyFilter
from smoothrl.core.protocols import Array

_LONGEST_SEC = 2.0  # after which the velocity is zero, whatever the acceleration limit
_MOST_STEPS = 10_000  # the same on the virtual clock, where no time passes


class Brake:
    """Slows every velocity to zero, as quickly as the safety limits allow."""

    def __init__(self, limits: SafetyFilter, period_sec: float, steps_per_frame: int) -> None:
        """On the virtual clock the period is 0."""
        self._space = limits.space
        self._period_sec = period_sec / steps_per_frame
        change = np.where(self._space.is_velocity, limits.max_accel, limits.max_step)
        self._change = change / np.float32(steps_per_frame)

    def commands(self, last: Array) -> Iterator[Array]:
        """From the last command down to rest, a period apart."""
        held = self._space.held(last)
        speed = np.where(self._space.drives, last, np.float32(0))
        steps = _MOST_STEPS
        if self._period_sec:
            steps = min(steps, int(_LONGEST_SEC / self._period_sec))
        while speed.any():
            steps -= 1
            if steps > 0:
                speed = speed - speed.clip(-self._change, self._change)
            else:
                speed = np.zeros_like(speed)
            yield held + speed
            if speed.any():
                time.sleep(self._period_sec)
