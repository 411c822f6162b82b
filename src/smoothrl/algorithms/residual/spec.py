"""What the head of the `residual` algorithm reads, and what its output means."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smoothrl.core import token
from smoothrl.core.episode import Decision
from smoothrl.core.protocols import Array, Mask
from smoothrl.core.spec import HISTORY_DECAY, HeadSpec


@dataclass(frozen=True)
class ResidualSpec(HeadSpec):
    """At every frame the head gives u (J,) in [-1, 1], for the J dimensions whose bound is not 0.

    The correction is u times the bound. Where the next chunk carries a correction on, u is a
    speed instead, in bounds a stride. A command's *effect* is what u adds to: the command itself,
    or there its speed, in units of the bound.
    """

    algorithm: str = "residual"

    @property
    def format(self) -> int:
        return 2

    @cached_property
    def integrates(self) -> Mask:
        """(J,): where u is a speed."""
        return ~self.is_delta[self.dims] & self.absorbs_corrections

    @property
    def output_shape(self) -> tuple[int, int]:
        return 1, len(self.dims)

    @property
    def input_size(self) -> int:
        """The state, the base's features, the token, the history, and the reference's effect."""
        return self.state_size + self.feature_size + self.token_size + 2 * len(self.dims)

    def context(self, decision: Decision, encoder: Mapping[str, Array]) -> Array:
        """The base's features and the token, which are as old as the decision's observation."""
        if not self.token_size:
            return decision.features
        return np.concatenate([decision.features, token.encode(encoder, decision.embeddings)])

    def effects(self, actions: Array) -> Array:
        """Consecutive commands (..., T, A) to (..., T, J). The first has the second's speed."""
        scaled = self.scaled(actions)
        if not self.integrates.any():
            return scaled
        speeds = np.zeros_like(scaled)
        if scaled.shape[-2] > 1:
            speeds[..., 1:, :] = np.diff(scaled, axis=-2) * self.stride
            speeds[..., 0, :] = speeds[..., 1, :]
        return np.where(self.integrates, speeds, scaled)

    def ahead(self, rows: Array) -> Array:
        """(..., T, J): the mean of each row and those after it, a stride in all or to the end."""
        count = rows.shape[-2]
        last = np.minimum(np.arange(count) + self.stride, count) - 1
        sums = rows.cumsum(axis=-2, dtype=np.float64)
        means = (sums[..., last, :] - sums + rows) / (last - np.arange(count) + 1)[:, None]
        return np.asarray(means, np.float32)

    def next_history(self, history: Array, u: Array) -> Array:
        """A leaky sum (J,) of the speeds so far, one frame on."""
        kept = np.float32(HISTORY_DECAY ** (1 / self.stride))
        return kept * history + self.integrates * u / np.float32(self.stride)

    @cached_property
    def effect_limits(self) -> Array:
        """(2, J): the least and the greatest effect that the robot's bounds allow."""
        unlimited = np.array([[-np.inf], [np.inf]], np.float32)
        with np.errstate(over="ignore"):
            return np.where(self.integrates, unlimited, self.scaled(self._limits))
