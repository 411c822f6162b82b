"""DQN's head: epsilon-greedy, with each random action repeated for a while."""

import numpy as np

from smoothrl.algorithms.direct.head import DirectHead
from smoothrl.control.head import Exploration
from smoothrl.core.protocols import Array, Mask

_MEAN_REPEATS, _MOST_REPEATS = 3.5, 100  # decisions


class DQNHead(DirectHead):
    """A repeated action gets further than dithering does. `level` is the share of random ones."""

    _random = _repeats = 0

    def draw(self, noise: Exploration, output: Array | None, legal: Mask) -> tuple[Array, None]:
        if not (self._repeats and legal[self._random]):
            rate = noise.level / (noise.level + _MEAN_REPEATS * (1 - noise.level))
            if output is not None and noise.rng.random() >= rate:
                self._repeats = 0
                return self.greedy(output, legal), None
            self._random = int(noise.rng.choice(np.flatnonzero(legal)))
            self._repeats = min(int(noise.rng.zipf(2)), _MOST_REPEATS)
        self._repeats -= 1
        return np.array([self._random], np.float32), None
