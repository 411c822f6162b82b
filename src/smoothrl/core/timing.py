"""The two clocks, and the arithmetic of frames."""

import math
import time
from dataclasses import dataclass

SECOND_NS = 1_000_000_000
MILLISECOND_NS = 1_000_000


class WallClock:
    """The machine's monotonic time."""

    is_real_time = True

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def sleep_until(self, time_ns: int) -> None:
        left_ns = time_ns - self.now_ns()
        if left_ns > 0:
            time.sleep(left_ns / SECOND_NS)


class VirtualClock:
    """Time that passes only when somebody sleeps."""

    is_real_time = False

    def __init__(self) -> None:
        self._now_ns = 0

    def now_ns(self) -> int:
        return self._now_ns

    def sleep_until(self, time_ns: int) -> None:
        self._now_ns = max(self._now_ns, time_ns)


@dataclass(frozen=True)
class Timing:
    """A request leaves every `stride` frames, and its chunk takes over `budget` frames later."""

    control_hz: float
    budget: int
    stride: int

    @property
    def execution(self) -> slice:
        """The rows of a chunk that run when every chunk is on time."""
        return slice(self.budget, self.budget + self.stride)

    def duration_ns(self, frames: int) -> int:
        return math.floor(frames * SECOND_NS / self.control_hz)

    def frames_in(self, duration_ns: float) -> int:
        """The fewest frames that last at least this long."""
        return math.ceil(duration_ns * self.control_hz / SECOND_NS)
