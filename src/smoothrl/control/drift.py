"""The limit on what an episode's corrections add up to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.arrays import clipped
from smoothrl.core.protocols import Array
from smoothrl.records.spec import HeadSpec


class Drift:
    """No correction takes the robot over `bounds` bounds further off than the base has moved it.

    The *drift* is how far the commands are from where the base's own motion would have led. A
    delta's corrections all add to it, and a bound is then a stride of them. A position's add up
    where the next chunk goes on from them. No base says whether it does, so a jump between two
    chunks is put down to the drift so far, as far as that could have caused it.

    The base's own motion counts because a base that pulls back, or that has a long way to go, needs
    a correction that lasts. A person's motion does not count.
    """

    def __init__(self, spec: HeadSpec, bounds: float, reach: Array | float = 0.0) -> None:
        """A head that imitates may take deltas as far as a demonstration did, which is `reach`."""
        space = spec.space
        self._stride = spec.stride
        self._is_delta = space.is_delta
        self._has_deltas = bool(space.is_delta.any())
        room = bounds * spec.correction_limits[1] * np.where(space.is_delta, spec.stride, 1)
        self._room = np.where(space.is_binary, np.inf, room + reach * space.is_delta)
        self.restart()

    def restart(self) -> None:
        """Count from where the robot is, since a person has put it there."""
        zeros: NDArray[Any] = np.zeros(len(self._room))
        self._carried = zeros  # the drift that a row with nothing added to it has
        self._jumped = zeros  # the sum of the jumps between chunks, in which their jitter cancels
        self._drifts = _Range(zeros)  # that there have been
        self._allowed = _Range(zeros)
        self._travel = zeros  # the sum of the base's rows, which is a delta's own motion
        self._path: _Range | None = None  # of the base's own motion
        self._last: Array | None = None  # the base's row at the last frame

    def shift(self, nudge: Array) -> None:
        """A person has moved the plan by (A,), which makes no room."""
        if self._path:
            self._path.least = self._path.least + nudge
            self._path.greatest = self._path.greatest + nudge

    def take_over(self, own: Array, row: int, standing: Array | None = None) -> None:
        """A chunk starts to run at this row. `own` (H, A) is as the base gave it.

        `standing` (A,) is the command before, if a seam is to lead on from it.
        """
        before = own[max(row - 1, 0)]
        if self._last is not None:
            self._jumped = self._jumped + before - self._last
            carried = clipped(self._jumped, self._drifts.least, self._drifts.greatest)
            self._carried = np.where(self._is_delta, self._carried, carried)
        rows = own[row : row + self._stride]
        places = np.where(self._is_delta, self._travel + rows.cumsum(axis=0), rows - self._carried)
        if self._path is None:
            start = places[0] if standing is None else standing
            self._path = _Range(np.where(self._is_delta, 0, start))
        self._path.include(places)
        limit = self._room + self._path.greatest - self._path.least
        self._allowed = _Range(-limit)
        self._allowed.include(limit[None])
        if standing is not None:  # a person may have left the robot further off
            drift = np.where(self._is_delta, 0, self._carried + standing - before)
            self._allowed.include(drift[None])

    def limited(self, own: Array, reference: Array, correction: Array) -> tuple[Array, Array]:
        """The reference and the correction from this frame on, within the limit. Each is (N, A)."""
        added = reference - own + correction
        if self._has_deltas:
            added = np.where(self._is_delta, added.cumsum(axis=0, dtype=np.float64), added)
        drifts = self._carried + added
        allowed = clipped(drifts, self._allowed.least, self._allowed.greatest)
        # The base is told of rows that have yet to run, and may go on from those.
        self._drifts.include(allowed)
        excess = drifts - allowed
        if not excess.any():
            return reference, correction
        excess[1:] -= excess[:-1] * self._is_delta
        cut = clipped(excess, correction.clip(max=0), correction.clip(min=0))
        # The rest is the speed of earlier corrections, which a smoothed seam has carried on.
        rest = excess - cut
        return (reference - rest).astype(np.float32), (correction - cut).astype(np.float32)

    def advance(self, own: Array, proposed: Array) -> None:
        """A frame has run with this command (A,), in place of the base's own row."""
        self._last = own
        if self._has_deltas:
            self._carried = self._carried + (proposed - own) * self._is_delta
            self._travel = self._travel + own


class _Range:
    def __init__(self, first: Array) -> None:
        self.least = first
        self.greatest = first

    def include(self, rows: Array) -> None:
        self.least = np.minimum(self.least, rows.min(axis=0))
        self.greatest = np.maximum(self.greatest, rows.max(axis=0))
