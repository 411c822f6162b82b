"""What a head reads and what its output means. The robot and the learner share this."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smoothrl.core import token
from smoothrl.core.interfaces import Array, Mask, Message
from smoothrl.core.ledger import Decision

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

    @cached_property
    def is_delta(self) -> Mask:
        return np.array(self.robot["is_delta"], bool)

    @property
    def absorbs_corrections(self) -> bool:
        """Whether a reference goes on from the corrected actions, and so carries them on."""
        return self.seam_frames > 0 or (self.accepts_committed and self.budget > 0)

    @cached_property
    def dims(self) -> NDArray[np.intp]:
        """(J,): the action dimensions that the head corrects."""
        return np.flatnonzero(self.residual_bound)

    @cached_property
    def bound(self) -> Array:
        """(J,)"""
        return np.array(self.residual_bound, np.float32)[self.dims]

    @cached_property
    def basis(self) -> Array:
        """(stride, knots)"""
        if self.residual == "per_frame":
            return np.eye(self.stride, dtype=np.float32)
        return np.arange(1, self.stride + 1, dtype=np.float32)[:, None] / np.float32(self.stride)

    @cached_property
    def fade(self) -> Array:
        """(stride, 1): how much of the previous correction each row keeps."""
        kept = np.float32(not self.absorbs_corrections)
        fade: Array = (1 - self.basis.sum(axis=1, keepdims=True)) * kept
        return fade

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.basis.shape[1], len(self.dims)

    @property
    def input_size(self) -> int:
        rows = self.budget + self.stride
        actions = rows * len(self.residual_bound)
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
        parts = (decision.state, decision.features, *seen, decision.committed, execution)
        earlier = self.scaled(np.stack([decision.previous, decision.history]))
        return np.concatenate([part.ravel() for part in (*parts, earlier)])

    def correction(self, u: Array, previous: Array) -> Array:
        """(knots, J) and (A,) to the (stride, A) that is added to the execution region."""
        rows = np.zeros((self.stride, len(self.residual_bound)), np.float32)
        rows[:, self.dims] = (self.basis @ u + self.fade * self.scaled(previous)) * self.bound
        return rows

    def to_message(self) -> Message:
        return asdict(self)

    @classmethod
    def from_message(cls, message: Message) -> "HeadSpec":
        fields: Message = {k: tuple(v) if isinstance(v, list) else v for k, v in message.items()}
        return cls(**fields)

    def difference(self, other: "HeadSpec") -> str | None:
        """Name the first way in which `other` does not fit, if there is one."""
        for name, mine in asdict(self).items():
            if name != "robot" and mine != getattr(other, name):
                return f"{name} {mine}, but here it is {getattr(other, name)}"
        return None
