"""When a leader's trigger takes over a gripper that stands elsewhere."""

_MET_SHARE = 0.05  # of the first gap, within which the two have met
_MEANT_SHARE = 0.1  # of the first gap: a move away by more than this is no tremor


class Trigger:
    """The gripper keeps its grip until the trigger comes to it, or plainly moves away from it.

    So a takeover drops nothing, and a trigger that rests open needs only a squeeze and a release.
    """

    def __init__(self, grip: float, reading: float) -> None:
        self._grip = grip
        self._first_gap = reading - grip
        self._nearest = 1.0  # the least share of that gap so far
        self._has_taken_over = self._first_gap == 0

    def has_taken_over(self, reading: float) -> bool:
        """Call it at every frame."""
        if not self._has_taken_over:
            share = (reading - self._grip) / self._first_gap
            self._nearest = min(self._nearest, share)
            self._has_taken_over = share < _MET_SHARE or share > self._nearest + _MEANT_SHARE
        return self._has_taken_over
