"""What a head reads and what its output means. The robot and the learner share this."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.interfaces import Array, Message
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
        """(stride, 1): how much of the previous correction each row keeps.

        A base that continues from the committed actions has absorbed that correction already.
        """
        absorbed = self.accepts_committed and self.budget > 0
        fade: Array = (1 - self.basis.sum(axis=1, keepdims=True)) * np.float32(not absorbed)
        return fade

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.basis.shape[1], len(self.dims)

    @property
    def input_size(self) -> int:
        rows = self.budget + self.stride
        actions = rows * len(self.residual_bound)
        return self.state_size + self.feature_size + actions + 2 * len(self.dims)

    def scaled(self, actions: Array) -> Array:
        """(..., A) in action units to (..., J) in units of the bound."""
        return actions[..., self.dims] / self.bound

    def inputs(self, decision: Decision) -> Array:
        """(input_size,), not yet normalised. The discarded rows are no part of it."""
        execution = decision.reference[self.budget : self.budget + self.stride]
        parts = (decision.state, decision.features, decision.committed, execution)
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
        return cls(**{**message, "residual_bound": tuple(message["residual_bound"])})

    def difference(self, other: "HeadSpec") -> str | None:
        """Name the first way in which `other` does not fit, if there is one."""
        for name, mine in asdict(self).items():
            if mine != getattr(other, name):
                return f"{name} {mine}, but here it is {getattr(other, name)}"
        return None
