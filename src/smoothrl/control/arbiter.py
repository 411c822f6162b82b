"""Who drives at each frame: the policy, a person, or both."""

import numpy as np

from smoothrl.control.scheduler import Command, Scheduler
from smoothrl.core.config import InterventionConfig
from smoothrl.core.interfaces import Array, Mask

_FADES = 5  # after so many, under 1% of a gap is left


class Arbiter:
    """An `absolute` intervention replaces the command, and a `residual` one adds to it.

    Either way the plan is moved along with the person. So the base is told where the robot really
    goes, decisions go on being made, and nothing snaps back when the person lets go.

    A person acts through us (`steer`), or the robot reports afterwards that one did (`settle`).
    """

    def __init__(self, config: InterventionConfig, scheduler: Scheduler, is_delta: Mask) -> None:
        self._is_absolute, self._fade_frames = config.mode == "absolute", config.fade_frames
        self._scheduler, self._is_delta = scheduler, is_delta
        self.begin(absorbs=False)

    def begin(self, absorbs: bool) -> None:
        """Start an episode. `absorbs`: each chunk goes on from the actions before it."""
        self._absorbs = absorbs
        self._is_steered = self._is_reported = False
        self._added = np.zeros(len(self._is_delta), np.float32)
        self._rejoined_at = 0

    @property
    def rejoining(self) -> int:
        """For a while after a takeover, the frames in which a gap at a seam fades. Otherwise 0."""
        return self._fade_frames * (self._scheduler.frame < self._rejoined_at)

    def steer(self, person: Array | None) -> tuple[Command, Array]:
        """Before a frame: the plan's command, and the action (A,) that is wanted."""
        scheduler = self._scheduler
        if person is None and self._is_steered:
            self._hand_back()
        self._is_steered = person is not None
        if person is None and not (self._absorbs or self._is_reported) and scheduler.offset.any():
            scheduler.shift(-scheduler.offset / np.float32(self._fade_frames))
        command = scheduler.command()
        if person is None:
            if self._is_reported and self._is_absolute:  # they may let go at this very frame
                command = scheduler.hold()
            return command, command.proposed
        if self._is_absolute:
            return command, person
        nudge, self._added = person - np.where(self._is_delta, 0, self._added), person
        return command, command.proposed + nudge

    def settle(self, executed: Array, is_reported: bool) -> None:
        """After a frame has run, and before the scheduler advances.

        An offset that the robot adds by itself is left alone, or it would be added twice.
        """
        scheduler = self._scheduler
        if self._is_steered or (is_reported and self._is_absolute):
            scheduler.shift(executed - scheduler.command().proposed)
        elif self._is_reported and not is_reported:
            self._hand_back()
        self._is_reported = is_reported and not self._is_steered

    def _hand_back(self) -> None:
        if self._is_absolute:
            self._scheduler.void()  # what was planned has not seen where the person ended
            self._rejoined_at = self._scheduler.frame + _FADES * self._fade_frames
        self._added = np.zeros_like(self._added)
