"""What the head of the `residual` algorithm reads, and what its output means."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.algorithms.mlp import HISTORY_DECAY
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadSpec

# About what a base bears of a correction that was found by trial.
_FINE_DELTA = 0.2  # of a delta's range
_FINE_POSITION = 0.02  # of a position's range
_COARSEST = 0.5  # of the bound, so that the clone keeps some room
_FINEST = 0.01  # of the bound, so that something is explored


class ResidualSpec(HeadSpec):
    """At every frame the head gives u (J,) in [-1, 1], for the J dimensions whose bound is not 0.

    The correction is u times the bound. Where the next chunk carries a correction on, u is a
    speed instead, in bounds a stride. A command's *effect* is what u adds to: the command itself,
    or there its speed, in units of the bound.
    """

    @cached_property
    def integrates(self) -> Mask:
        """(J,): where u is a speed."""
        return self.space.accumulates[self.dims] & self.absorbs_corrections

    @cached_property
    def has_speeds(self) -> bool:
        return bool(self.integrates.any())

    @cached_property
    def integrating_actions(self) -> Mask:
        """(A,): `integrates`, by action dimension."""
        return np.isin(np.arange(len(self.residual_bound)), self.dims[self.integrates])

    @cached_property
    def imitates(self) -> Mask:
        """(J,): where the clone may pull."""
        return self.space.is_plain[self.dims]

    @property
    def pull_leads(self) -> Mask:
        """(J,): where u is a speed, and a whole pull alone keeps the robot on the clone's path."""
        return self.integrates & self.imitates

    @property
    def sees_what_base_does(self) -> bool:
        """From its state and features alone. A token is only a summary of the base's pictures."""
        return not (self.token_size or self.robot.has_pictures)

    @property
    def may_clone(self) -> bool:
        """Otherwise the base's error is steady, and an actor undoes it sooner by trial."""
        return self.visual_size > 0 or self._clones_demos or self.clones_scatter

    @property
    def clones_scatter(self) -> bool:
        """Whether the clone only has to give the mean of a sampling base's own successes."""
        is_known = self.sees_what_base_does and self.perceived_size > 0
        return is_known and not (self.is_taught or self.base.is_deterministic)

    @property
    def _clones_demos(self) -> bool:
        return self.is_taught and self.perceived_size > 0

    @property
    def leans_on_clone(self) -> bool:
        """Whether the robot has cameras that the head sees itself, or not at all, and demos."""
        return self._clones_demos and self.robot.has_pictures and not self.token_size

    @property
    def actor_imitates(self) -> bool:
        """From states, with no misses to undo, successes only teach the actor their noise.

        From pictures they show what to do in each scene before the critics can, unless a clone
        of demonstrations already does.
        """
        if not self.sees_what_base_does:
            return not self.leans_on_clone
        return bool(self.undoes_misses.any())

    @property
    def undoes_misses(self) -> Mask:
        """(J,): where the actor learns to undo the scatter of a base that samples.

        To undo misses of a speed would work against the base's own acceleration.
        """
        return ~self.integrates & (self.sees_what_base_does and not self.base.is_deterministic)

    @cached_property
    def fine_share(self) -> Array:
        """(J,), of the bound: the scale of the noise, and of the actor's steps.

        Room for the clone's pull is far more than a base bears of a correction found by trial.
        """
        space = self.space
        share = np.ones(len(self.dims), np.float32)
        if not self.has_room_to_imitate:
            return share
        width = space.high.astype(float) - space.low
        fine = np.where(space.is_delta, _FINE_DELTA, _FINE_POSITION) * width
        share[:] = np.minimum(fine[self.dims] / self.bound, _COARSEST).clip(min=_FINEST)
        return np.where(space.is_binary[self.dims], np.float32(1), share)

    @property
    def perceived_size(self) -> int:
        """The state, the visual features, the base's features, and the token."""
        return self.state_size + self.visual_size + self.feature_size + self.token_size

    @property
    def input_size(self) -> int:
        """What is perceived, the history, and the reference's effect."""
        return self.perceived_size + 2 * len(self.dims)

    def effects(self, actions: Array) -> Array:
        """Consecutive commands (..., T, A) to (..., T, J). The first has the second's speed."""
        scaled = self.scaled(actions)
        if not self.has_speeds:
            return scaled
        speeds = np.zeros_like(scaled)
        if scaled.shape[-2] > 1:
            speeds[..., 1:, :] = (scaled[..., 1:, :] - scaled[..., :-1, :]) * self.stride
            speeds[..., 0, :] = speeds[..., 1, :]
        return np.where(self.integrates, speeds, scaled)

    def ahead(self, rows: Array) -> Array:
        """(..., T, J): the mean of each row and those after it, a stride in all or to the end."""
        last, lengths = _windows(rows.shape[-2], self.stride)
        sums = rows.cumsum(axis=-2, dtype=np.float64)
        return np.asarray((sums.take(last, -2) - sums + rows) / lengths, np.float32)

    def pending(self, decision: Decision) -> Array:
        """(J,): the mean effect of the stride from a decision's frame, before it is corrected."""
        rows = np.concatenate([decision.committed, decision.reference[self.budget :]])
        effect: Array = self.ahead(self.effects(rows))[0]
        return effect

    def next_history(self, history: Array, u: Array) -> Array:
        """A leaky sum (J,) of the speeds so far, one frame on."""
        kept = np.float32(HISTORY_DECAY ** (1 / self.stride))
        return kept * history + self.integrates * u / np.float32(self.stride)

    @cached_property
    def effect_limits(self) -> Array:
        """(2, J): the least and the greatest effect that the robot's bounds allow."""
        unlimited = np.array([[-np.inf], [np.inf]], np.float32)
        with np.errstate(over="ignore"):
            return np.where(self.integrates, unlimited, self.scaled(self.space.limits))


@lru_cache(16)
def _windows(count: int, stride: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each of so many rows, the last row (T,) of the stride from it, and its length (T, 1)."""
    last = np.minimum(np.arange(count) + stride, count) - 1
    return last, (last - np.arange(count) + 1.0)[:, None]
