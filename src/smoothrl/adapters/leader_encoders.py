"""A leader arm's readings, made continuous."""

import numpy as np

from smoothrl.core.protocols import Array, Mask
from smoothrl.records.actions import TURN

_DEGREES = 360.0  # of a turn
_NORMALISED = 200.0  # a turn of a joint without end stops, in LeRobot's range of -100 to 100
_TICKS = 4096.0  # a turn of a servo's raw encoder
_SEAM_SHARE = 0.75  # of a turn, which no hand moves between two readings


class Encoders:
    """Follows each joint across its encoder's seam.

    A teleoperator declares no units. But a reading that jumps by nearly a turn of some unit has
    crossed the seam, and so names the unit.
    """

    def __init__(self, is_joint: Mask) -> None:
        self._is_joint = is_joint
        self._last: Array | None = None
        self._largest = np.zeros(len(is_joint), np.float32)  # of each joint's readings so far
        self._added = np.zeros(len(is_joint), np.float32)  # whole turns

    def unwrapped(self, readings: Array) -> Array:
        """(A,). Call it with every reading."""
        last = readings if self._last is None else self._last
        self._last = readings
        self._largest = np.fmax(self._largest, np.abs(readings))
        jumps = readings - last
        for i in np.flatnonzero(self._is_joint).tolist():
            for turn in self._possible_turns(i):
                if abs(abs(jumps[i]) - turn) < (1 - _SEAM_SHARE) * turn:
                    self._added[i] -= np.sign(jumps[i]) * turn
        return readings + self._added

    def _possible_turns(self, joint: int) -> list[float]:
        turns = [_TICKS]
        if self._largest[joint] <= _DEGREES:  # a hand can move that many ticks between readings
            turns.append(_DEGREES)
        if self._largest[joint] <= _NORMALISED / 2:
            turns.append(_NORMALISED)
        # A hand can move 6 degrees between two readings, so the other joints must agree.
        is_small = self._largest <= TURN
        if is_small[joint] and is_small[self._is_joint].mean() > 0.5:
            turns.append(TURN)
        return turns
