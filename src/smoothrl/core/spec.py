"""What a head reads and what its output means. The robot and the learner share this."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smoothrl.core import token
from smoothrl.core.episode import Decision
from smoothrl.core.protocols import Array, Mask, Message

ResidualShape = Literal["ramp", "per_frame"]

# Normalised inputs are clipped to this many standard deviations of the warm-up.
INPUT_LIMIT = 10.0
HISTORY_DECAY = 0.9


@dataclass(frozen=True)
class HeadSpec:
    """A head's output u is (knots, J) in [-1, 1], for the J dimensions whose bound is not 0.

    The execution region's correction, in units of the bound, is `basis @ u + fade * previous`.
    """

    state_size: int
    feature_size: int
    control_hz: float
    budget: int
    stride: int
    residual: ResidualShape
    residual_bound: tuple[float, ...]
    accepts_committed: bool
    seam_frames: int = 0
    embedding_shape: tuple[int, ...] = (0, 0)
    token_size: int = 0
    # `low`, `high`, `is_delta` and `declared`, for a server that applies the head.
    robot: Message = field(default_factory=dict, compare=False)

    @property
    def algorithm_name(self) -> str:
        return getattr(self, "algorithm", "smoothrl")

    @property
    def format(self) -> int:
        """Of the files that hold it: the oldest that can, so that older agents still read them."""
        return 1

    @cached_property
    def is_delta(self) -> Mask:
        return np.array(self.robot["is_delta"], bool)

    @property
    def reads_base(self) -> bool:
        """Whether the head takes features or a token, which only the base or its encoder gives."""
        return bool(self.feature_size or self.token_size)

    @property
    def follows_committed(self) -> bool:
        return self.accepts_committed and self.budget > 0

    @property
    def absorbs_corrections(self) -> bool:
        """Whether a reference goes on from the corrected actions, and so carries them on."""
        return self.seam_frames > 0 or self.follows_committed

    @cached_property
    def dims(self) -> NDArray[np.intp]:
        """(J,): the action dimensions that the head corrects."""
        return np.flatnonzero(self.residual_bound)

    @cached_property
    def bound(self) -> Array:
        """(J,)"""
        return np.array(self.residual_bound, np.float32)[self.dims]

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
        return self._ramp(np.arange(self.stride)[::-1] * (self.residual == "ramp"))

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

    def scaled(self, actions: Array) -> Array:
        """(..., A) in action units to (..., J) in units of the bound."""
        return actions[..., self.dims] / self.bound

    def bounded(self, actions: Array) -> Array:
        """(..., A) within the robot's bounds."""
        return actions.clip(*self._limits)

    @cached_property
    def _limits(self) -> Array:
        return np.array([self.robot["low"], self.robot["high"]], np.float32)

    def inputs(self, decision: Decision, encoder: Mapping[str, Array]) -> Array:
        """(input_size,), not yet normalised. The discarded rows are no part of it."""
        execution = decision.reference[self.budget : self.budget + self.stride]
        seen = [token.encode(encoder, decision.embeddings)] if self.token_size else []
        rows = np.concatenate([decision.committed, execution])[self.seen_rows]
        parts = (decision.state, decision.features, *seen, rows)
        earlier = self.scaled(np.stack([decision.previous, decision.history]))
        return np.concatenate([part.ravel() for part in (*parts, earlier)])

    def correction(self, u: Array, previous: Array) -> Array:
        """(knots, J) and (A,) to the (stride, A) that is added to the execution region."""
        rows = np.zeros((self.stride, len(self.residual_bound)), np.float32)
        rows[:, self.dims] = (self.basis @ u + self.fade * self.scaled(previous)) * self.bound
        return rows

    def prolonged(self, correction: Array) -> Array:
        """The correction (stride, A), and a stride more at its pace in case the next is late."""
        if not self.ramps_speed:
            return correction
        shares = np.arange(1, self.stride + 1, dtype=np.float32)[:, None] / self.stride
        return np.concatenate([correction, correction[-1] + shares * self.pace(correction)])

    def nearest(self, executed: Array, previous: Array) -> Array:
        """The u (..., knots, J) nearest to a correction (..., stride, J), in units of the bound."""
        return self.projection @ (executed - self.fade * previous[..., None, :])

    def with_bound_of(self, other: "HeadSpec | None") -> "HeadSpec":
        """A bound that was measured gives way to the run's. One that was stated never does."""
        if other is None or len(other.residual_bound) != len(self.residual_bound):
            return self
        if not self.robot.get("is_bound_measured"):
            return self
        return replace(self, residual_bound=other.residual_bound)

    def to_message(self) -> Message:
        return asdict(self)

    @classmethod
    def from_message(cls, message: Message) -> "HeadSpec":
        fields: Message = {k: tuple(v) if isinstance(v, list) else v for k, v in message.items()}
        if fields.get("algorithm") == "residual":
            from smoothrl.algorithms.residual.spec import ResidualSpec

            return ResidualSpec(**fields)
        if "algorithm" in fields:
            from smoothrl.algorithms.direct.spec import DirectSpec

            return DirectSpec(**fields)
        return cls(**fields)

    def difference(self, other: "HeadSpec") -> str | None:
        """Name the first way in which `other` does not fit, if there is one."""
        algorithms = [spec.algorithm_name for spec in (self, other)]
        if algorithms[0] != algorithms[1]:
            return "train.algorithm {}, but here it is {}".format(*algorithms)
        for name, mine in asdict(self).items():
            if name != "robot" and mine != getattr(other, name):
                return f"{name} {mine}, but here it is {getattr(other, name)}"
        return None
