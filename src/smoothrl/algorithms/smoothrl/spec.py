"""What the paper's head reads, and how its output becomes a correction."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadSpec, Weights


class ChunkSpec(HeadSpec):
    """The head's output u is (knots, J) in [-1, 1].

    The execution region's correction, in units of the bound, is `basis @ u + fade * previous`.
    """

    @property
    def ramps_speed(self) -> bool:
        """Where corrections add up, u is a speed, and it is the speed that must not jump."""
        return self.residual == "ramp" and self.absorbs_corrections

    @cached_property
    def basis(self) -> Array:
        """(stride, knots)"""
        if self.residual == "per_frame":
            return np.eye(self.stride, dtype=np.float32)
        return self._ramp(np.arange(1, self.stride + 1))

    @cached_property
    def fade(self) -> Array:
        """(stride, 1): how much of the previous correction each row keeps."""
        if self.residual == "per_frame":
            return np.zeros((self.stride, 1), np.float32)
        return self._ramp(np.arange(self.stride)[::-1])

    @cached_property
    def projection(self) -> Array:
        """(knots, stride)"""
        return np.asarray(np.linalg.pinv(self.basis), np.float32)

    def _ramp(self, steps: NDArray[np.int_]) -> Array:
        shares = (steps[:, None] / self.stride).astype(np.float32)
        return shares.cumsum(axis=0) / np.float32(self.stride) if self.ramps_speed else shares

    def pace(self, correction: Array) -> Array:
        """(stride, A) to (A,): how far it would go in a stride, at the speed with which it ends."""
        before = correction[-2] if self.stride > 1 else 0
        pace: Array = (correction[-1] - before) * np.float32(self.stride)
        return pace

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.basis.shape[1], len(self.dims)

    @cached_property
    def seen_rows(self) -> list[int]:
        """The rows that the head reads. For a ramp, the two ends of each region say enough."""
        rows = range(self.budget + self.stride)
        ends = (0, self.budget - 1, self.budget, rows[-1])
        return [row for row in rows if row in ends or self.residual == "per_frame"]

    @property
    def input_size(self) -> int:
        actions = len(self.seen_rows) * len(self.residual_bound)
        features = self.feature_size + self.token_size
        return self.state_size + features + actions + 2 * len(self.dims)

    def inputs(self, decision: Decision, encoder: Weights) -> Array:
        """(input_size,), not yet normalised. The discarded rows are no part of it."""
        execution = decision.reference[self.budget : self.budget + self.stride]
        rows = np.concatenate([decision.committed, execution])[self.seen_rows]
        earlier = self.scaled(np.stack([decision.previous, decision.history]))
        parts = (decision.state, self.features(decision, encoder), rows, earlier)
        return np.concatenate([part.ravel() for part in parts])

    def correction(self, u: Array, previous: Array) -> Array:
        """(knots, J) and (A,) to the (stride, A) that is added to the execution region."""
        return self.unscaled(self.basis @ u + self.fade * self.scaled(previous))

    def nearest(self, executed: Array, previous: Array) -> Array:
        """The u (..., knots, J) nearest to a correction (..., stride, J), in units of the bound."""
        return self.projection @ (executed - self.fade * previous[..., None, :])
