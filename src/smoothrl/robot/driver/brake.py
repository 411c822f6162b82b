"""Stopping a robot that takes velocities, and has no safe stop of its own."""

import time
from collections.abc import Iterator

from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.core.errors import Halt, SmoothRLError
from smoothrl.core.protocols import Array

_LONGEST_SEC = 2.0  # after which the velocity is zero, whatever the acceleration limit
_MOST_STEPS = 10_000  # the same on the virtual clock, where no time passes


class Brake:
    """Slows every velocity to zero, as quickly as the safety filter allows."""

    def __init__(self, limits: SafetyFilter, period_sec: float, steps_per_frame: int) -> None:
        """On the virtual clock the period is 0."""
        self._filter = limits.per_step(steps_per_frame)
        self._period_sec = period_sec / steps_per_frame
        self._most_steps = _MOST_STEPS
        if self._period_sec:
            self._most_steps = min(_MOST_STEPS, int(_LONGEST_SEC / self._period_sec))

    def commands(self, before: Array | None, last: Array) -> Iterator[Array]:
        """From the last two commands (A,) down to rest, a period apart.

        A velocity stands until the next command, so the robot cannot be left without one. If the
        filter allows no further step, or time is up, the final command moves nothing.
        """
        space = self._filter.space
        if not last[space.drives].any():
            return
        motion = self._filter.after(Motion(before), space.held(last), last)
        for _ in range(self._most_steps - 1):
            try:
                last = self._filter.admit(space.held(last), motion)
            except (SmoothRLError, Halt):
                break
            yield last
            if not last[space.drives].any():
                return
            motion = self._filter.after(motion, space.held(last), last)
            time.sleep(self._period_sec)
        yield self._filter.standstill(last)
