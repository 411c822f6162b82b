"""DQN's head: epsilon-greedy, with each random action repeated for a while."""

import math

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.algorithms.direct.head import DirectHead
from smoothrl.control.head import Exploration
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.episode import Decision

_MAX_REPEATS = 100  # decisions, at which the Zipf distribution of a random action's length is cut
_MEAN_REPEATS = 3.5  # decisions, which is about that distribution's mean
_MIN_RATE = 1e-6  # keeps an own choice's log-probability below 0, which is how the learner tells it


class DQNHead(DirectHead):
    """A repeated action gets further than dithering does. `level` is the share of random ones."""

    _random = 0  # the choice that is being repeated
    _repeats = 0  # that are left of it
    _guess: Array | None = None  # (inputs, choices)

    def output(self, decision: Decision) -> Array:
        """While all returns are alike, each training episode tries a random linear policy."""
        if not (self.exploration and self.weights.get("is_searching", [0])[0]):
            return super().output(decision)
        inputs = mlp.normalised(self.spec.inputs(decision, self.weights), self.weights)
        if self._guess is None:
            self._guess = self.exploration.rng.standard_normal(
                (len(inputs), self.spec.choices), "f"
            )
        return inputs @ self._guess

    def draw(
        self, noise: Exploration, output: Array | None, legal: Mask
    ) -> tuple[Array, float | None]:
        """Only the version's own choice has a log-probability, which tells the learner so."""
        if not (self._repeats and legal[self._random]):
            rate = noise.level / (noise.level + _MEAN_REPEATS * (1 - noise.level))
            if output is not None and noise.rng.random() >= rate:
                self._repeats = 0
                return self.greedy(output, legal), math.log1p(-max(rate, _MIN_RATE))
            self._random = int(noise.rng.choice(np.flatnonzero(legal)))
            self._repeats = min(int(noise.rng.zipf(2)), _MAX_REPEATS)
        self._repeats -= 1
        return np.array([self._random], np.float32), None
