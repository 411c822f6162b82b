"""When each frame's command is due: by the virtual clock, by deadlines, or by the robot itself."""

from collections.abc import Callable

from smoothrl.core.protocols import Clock
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS, Timing
from smoothrl.perception.cameras import CAMERA_SEC, Cameras
from smoothrl.robot.actuation import Sent

_LEAD_NS = 3 * MILLISECOND_NS  # for a frame's work, apart from its pictures
_SOONEST = 0.9  # of a period after the last command, in case the robot's step did not wait


class Pacing:
    """Frames are due a period apart, counted from the one after the robot last waited."""

    poll_ns: int  # how often a wait looks for the operator's commands

    def __init__(self, clock: Clock, timing: Timing) -> None:
        self._clock = clock
        self._timing = timing
        self._origin_ns = 0
        self._origin_frame = 0
        self.started_ns = 0  # when the episode's first frame was due

    def restart(self, frame: int) -> None:
        """The robot has waited for a chunk, so this frame is due now."""
        self._origin_ns = self._clock.now_ns()
        self._origin_frame = frame
        if frame == 0:
            self.started_ns = self._origin_ns

    def deadline_ns(self, frame: int) -> int:
        return self._origin_ns + self._timing.duration_ns(frame - self._origin_frame)

    def lead_ns(self, cameras: Cameras | None, period_ns: int) -> int:
        """How long before its deadline a frame's work starts."""
        return 0

    def after(self, frame: int, sent: Sent) -> None:
        """A missed step puts all later ones off, so that there is no burst."""
        self._origin_ns += sent.slip_ns


class VirtualPacing(Pacing):
    """Work takes no time, so a frame starts at its deadline."""

    poll_ns = SECOND_NS


class DeadlinePacing(Pacing):
    """A frame's work starts early, so that only the command is left for its deadline."""

    poll_ns = 5 * MILLISECOND_NS

    def lead_ns(self, cameras: Cameras | None, period_ns: int) -> int:
        pictures_ns = round(cameras.per_frame * CAMERA_SEC * SECOND_NS) if cameras else 0
        return min(_LEAD_NS + pictures_ns, period_ns // 2)


class RobotPacing(Pacing):
    """The robot's own step waits for the next period, so a frame starts as soon as that returns."""

    poll_ns = DeadlinePacing.poll_ns

    def __init__(self, clock: Clock, timing: Timing, collect_reply: Callable[[], None]) -> None:
        """No wait is left between frames, so it calls `collect_reply` after each."""
        super().__init__(clock, timing)
        self._collect_reply = collect_reply

    def after(self, frame: int, sent: Sent) -> None:
        self._collect_reply()
        soonest_ns = sent.time_ns + int(_SOONEST * self._timing.duration_ns(1))
        self._origin_ns = max(self._clock.now_ns(), soonest_ns)
        self._origin_frame = frame + 1


def pacing_for(
    clock: Clock, timing: Timing, paces_itself: bool, collect_reply: Callable[[], None]
) -> Pacing:
    if not clock.is_real_time:
        return VirtualPacing(clock, timing)
    if paces_itself:
        return RobotPacing(clock, timing, collect_reply)
    return DeadlinePacing(clock, timing)
