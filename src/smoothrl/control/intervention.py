"""Who drives at each frame: the policy, a person, or both."""

import numpy as np

from smoothrl.config.schema import InterventionConfig
from smoothrl.control.safety_filter import DiscreteFilter, SafetyFilter
from smoothrl.control.scheduler import Command, Scheduler
from smoothrl.core.protocols import Array
from smoothrl.records.spec import HeadSpec

_FADES = 5  # after so many, under 1% of a gap is left


class Arbiter:
    """An `absolute` intervention replaces the command, and a `residual` one adds to it.

    Either way the plan is moved along with the person. So the base is told where the robot really
    goes, decisions go on being made, and nothing snaps back when the person lets go.

    A person acts through us (`steer`), or the robot reports afterwards that one did (`settle`).
    """

    def __init__(
        self, config: InterventionConfig, scheduler: Scheduler, safety_filter: SafetyFilter
    ) -> None:
        self._is_absolute = config.mode == "absolute"
        self._fade_frames = config.fade_frames
        self._scheduler = scheduler
        self._filter = safety_filter
        self._is_continuous = not isinstance(safety_filter, DiscreteFilter)
        self._can_hold = (
            not isinstance(safety_filter, DiscreteFilter) or safety_filter.idle is not None
        )

    def begin(self, spec: HeadSpec) -> None:
        """Start an episode."""
        self._scheduler.absorbs_offsets = spec.follows_committed
        self._rejoin_frames = spec.seam_frames or self._fade_frames
        self._is_steered = False
        self._is_reported = False
        self._added = np.zeros_like(self._filter.space.low)  # of a person's offset, so far
        self._nudge = np.zeros_like(self._added)  # at this frame
        self._rejoined_at: int | None = 0  # None until the first chunk after a takeover

    def rejoining(self, frame: int) -> int:
        """For a seam at this frame, soon after a takeover: the frames in which its gap fades."""
        if self._rejoined_at is None:
            self._rejoined_at = frame + _FADES * self._rejoin_frames
        return self._rejoin_frames if frame < self._rejoined_at else 0

    def steer(self, person: Array | None) -> tuple[Command, Array]:
        """Before a frame: the plan's command, and the action (A,) that is wanted."""
        scheduler = self._scheduler
        clip = self._filter.space.clip
        if person is None and self._is_steered:
            self._hand_back()
        self._is_steered = person is not None
        is_left = person is None and not self._is_reported
        if is_left and scheduler.is_shifted and not scheduler.absorbs_offsets:
            scheduler.shift(-scheduler.offset / np.float32(self._fade_frames))
        command = scheduler.command()
        if person is None:
            if self._is_reported and self._is_absolute and self._can_hold:
                command = scheduler.hold()  # they may let go at this very frame
            return command, command.proposed
        if self._is_absolute:
            return command, person
        # What would pass a bound is not added, and so is not taken back later either.
        start = clip(command.proposed)
        wanted = clip(start + person - self._added)
        self._nudge = np.where(self._filter.space.accumulates, wanted - start, np.float32(0))
        self._added = self._added + self._nudge
        return command, wanted

    def settle(self, executed: Array, is_reported: bool) -> None:
        """After a frame has run, and before the scheduler advances.

        An offset that the robot adds by itself is left alone, or it would be added twice.
        """
        scheduler = self._scheduler
        if not (self._is_steered or is_reported):
            if self._is_reported:
                self._hand_back()
        elif self._is_absolute and self._is_continuous:
            scheduler.shift(self._filter.space.difference(executed, scheduler.command().proposed))
        elif self._is_steered and self._is_continuous:
            scheduler.shift(self._nudge)
        self._is_reported = is_reported and not self._is_steered

    def _hand_back(self) -> None:
        if self._is_absolute and self._can_hold:
            self._scheduler.void()  # what was planned has not seen where the person ended
            self._rejoined_at = None if self._is_continuous else 0
        self._added = np.zeros_like(self._added)
