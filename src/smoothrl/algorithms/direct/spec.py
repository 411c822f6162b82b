"""What a head that chooses the action itself reads, and how its output becomes an action."""

from collections.abc import Mapping

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadSpec


class DirectSpec(HeadSpec):
    """Its action is held for a stride. Its output is a score for each choice, or else u (A,).

    u spans the robot's bounds from -1 to 1. The fields about residuals mean nothing here.
    """

    @property
    def input_size(self) -> int:
        committed = self.action_size if self.budget else 0
        return self.state_size + self.feature_size + self.token_size + committed

    @property
    def rows(self) -> int:
        """For which an action is scheduled: up to a stride more, in case the next is late."""
        return self.budget + 2 * self.stride if self.budget else self.stride

    def inputs(self, decision: Decision, encoder: Mapping[str, Array]) -> Array:
        parts = [decision.state, self.features(decision, encoder)]
        if self.budget and decision.frame:  # the committed rows are all one action
            parts.append(self.encoded(decision.committed[-1]))
        elif self.budget:  # an episode's first decision has none
            parts.append(np.zeros(self.action_size, np.float32))
        return np.concatenate(parts, dtype=np.float32)

    def encoded(self, action: Array) -> Array:
        """(A,) to (action_size,): one-hot, or from -1 to 1."""
        if self.choices:
            chosen = np.arange(self.choices) + self.first_choice == np.rint(action[0])
            return np.asarray(chosen, np.float32)
        low, high = self.space.low, self.space.high
        span = np.maximum(high - low, np.float32(1e-30))
        u: Array = (2 * self.space.canonical(action) - low - high) / span
        return u

    def action(self, drawn: Array) -> Array:
        """A choice's number (1,), or u (A,), to the action (A,)."""
        if self.choices:
            return drawn + np.float32(self.first_choice)
        low, high = self.space.low, self.space.high
        return self.space.clip((low + high + drawn * (high - low)) / 2)
