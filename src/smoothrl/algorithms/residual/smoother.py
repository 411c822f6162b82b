"""From each frame's u to the correction that the robot gets."""

import numpy as np

from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.core.arrays import clipped
from smoothrl.core.protocols import Array, Mask

UNIT = np.array(-1, np.float32), np.array(1, np.float32)  # arrays are quicker than numbers

# u passes two first-order filters. Each goes this far toward it in a frame, over the stride.
_DELTA_RATE = 3.0
_POSITION_RATE = 2.0  # slower, since a step in a target is a burst of speed
# In bounds a stride, without the filters: enough to cancel a base's scatter, and yet no jump.
_TOP_SPEED = np.array(2, np.float32)


class Smoother:
    """It filters u, and adds it up where it is a speed. Its arrays are (J,), in bounds.

    None of them is changed in place, so a shallow copy can run ahead.
    """

    u: Array
    history: Array  # a leaky sum of the speeds so far
    reached: Array  # what the speeds have added up to in this chunk

    def __init__(self, spec: ResidualSpec) -> None:
        self._spec = spec
        is_target = spec.space.accumulates[spec.dims]
        rates = np.where(is_target, _POSITION_RATE, _DELTA_RATE) / spec.stride
        self.rates = rates.clip(max=1).astype(np.float32)
        self._steps = np.arange(1, spec.stride + 1, dtype=np.float32)[:, None] / spec.stride
        self._zeros = np.zeros(len(spec.dims), np.float32)
        self.start_episode()

    def start_episode(self) -> None:
        self.history = self._zeros
        self.start_from_rest()
        self.start_chunk()

    def start_from_rest(self) -> None:
        self._halfway = self._zeros  # u after the first of its two filters
        self.u = self._zeros

    def start_chunk(self) -> None:
        self.reached = self._zeros

    def advance(self, wanted: Array) -> Array:
        """Smooth this frame's u, and return the correction (N, A) if it were to stay so."""
        spec = self._spec
        self._halfway = self._halfway + self.rates * (clipped(wanted, *UNIT) - self._halfway)
        self.u = self.u + self.rates * (self._halfway - self.u)
        if not spec.has_speeds:
            return spec.unscaled(self.u[None])
        self.history = spec.next_history(self.history, self.u)
        ramp = self.reached + self._steps * self.u
        rows = clipped(np.where(spec.integrates, ramp, self.u), *UNIT)
        self.reached = rows[0]
        return spec.unscaled(rows)

    def speed_across(self, gap: Array) -> Array:
        """The speed that closes it in one frame, as far as the bound and the top speed allow."""
        step = clipped(self.reached + gap, *UNIT) - self.reached
        return clipped(step * np.float32(self._spec.stride), -_TOP_SPEED, _TOP_SPEED)

    def advance_unfiltered(self, wanted: Array, is_unfiltered: Mask) -> Array:
        """As `advance`, but these dimensions' speeds count in full, and for this frame alone."""
        stride = np.float32(self._spec.stride)
        speed = wanted * is_unfiltered
        self.reached = self.reached + speed / stride
        rows = self.advance(wanted - speed)
        self.history = self.history + clipped(speed, *UNIT) / stride
        return rows
