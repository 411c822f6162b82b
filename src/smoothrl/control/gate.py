"""The last check on a command before the driver gets it."""

from dataclasses import dataclass

import numpy as np

from smoothrl.core.errors import SafetyStop
from smoothrl.core.interfaces import Array, Mask


@dataclass(frozen=True, eq=False)
class Gate:
    """Limits per action dimension, each (A,) and possibly infinite.

    `max_step` limits one frame's motion: the change of a position, or the size of a delta.
    """

    low: Array
    high: Array
    max_step: Array
    is_delta: Mask

    def admit(self, action: Array, last: Array | None) -> Array:
        """The nearest allowed action (A,), given the last one executed in this episode."""
        if np.shape(action) != self.low.shape:
            raise SafetyStop(
                f"refused an action of shape {np.shape(action)}; the robot takes {self.low.shape}"
            )
        if not np.isfinite(action).all():
            raise SafetyStop(f"refused an action that is not finite: {action.tolist()}")
        origin = np.where(self.is_delta, np.float32(0), action if last is None else last)
        return self.clip(action.clip(origin - self.max_step, origin + self.max_step))

    def admit_all(self, actions: Array, last: Array | None) -> Array:
        """What these consecutive actions (N, A) will become, if nothing else changes them."""
        admitted = np.empty_like(actions)
        for i, action in enumerate(actions):
            admitted[i] = last = self.admit(action, last)
        return admitted

    def clip(self, actions: Array) -> Array:
        """(..., A) within the bounds."""
        return actions.clip(self.low, self.high)
