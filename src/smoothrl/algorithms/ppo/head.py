"""PPO's head: it samples from a softmax or a Gaussian, and records how likely the sample was."""

import math

import numpy as np

from smoothrl.algorithms.direct.head import DirectHead
from smoothrl.config.schema import NoiseConfig
from smoothrl.control.head import Exploration
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.spec import HeadSpec

LEAST_STD = 1e-3  # of the Gaussian, which keeps its log-probabilities finite
_STEADY_SHARE = 0.5  # of the first episodes, whose draws are correlated so that they get further


class PPOHead(DirectHead):
    """With a correlation, each draw goes on from the last, and has the same distribution."""

    _uniform: float | None = None
    _normal: Exploration | None = None

    @classmethod
    def explore(
        cls, spec: HeadSpec, noise: NoiseConfig, done: tuple[int, int], rng: np.random.Generator
    ) -> Exploration:
        """PPO learns how much to explore. Early on, some of its episodes hold their course."""
        is_steady = rng.random() < _STEADY_SHARE * (1 - noise.progress(*done))
        level = noise.end if spec.choices else noise.start
        correlation = noise.correlation if is_steady else 0.0
        episodes_since_warmup, _ = done
        return Exploration(level, correlation, rng, episodes_since_warmup < 0)

    def draw(self, noise: Exploration, output: Array | None, legal: Mask) -> tuple[Array, float]:
        size = self.spec.action_size
        if self.spec.choices:
            return self._softmax(noise, np.zeros(size, "f") if output is None else output, legal)
        if output is None and noise.is_warmup:
            return noise.rng.uniform(-1, 1, size).astype(np.float32), -size * math.log(2)
        self._normal = self._normal or Exploration(1.0, noise.correlation, noise.rng)
        normal = self._normal.sample((size,))
        most = math.log(max(noise.level, LEAST_STD))
        log_std = np.minimum(self.weights.get("log_std", most), np.full(size, most))
        u = (0 if output is None else output) + np.exp(log_std) * normal
        logprob = -(normal**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum()
        return u.astype(np.float32), float(logprob)

    def _softmax(self, noise: Exploration, scores: Array, legal: Mask) -> tuple[Array, float]:
        masked = np.where(legal, scores.astype(float), -np.inf)
        weights = np.exp(masked - masked.max())
        shares = (1 - noise.level) * weights / weights.sum() + noise.level * legal / legal.sum()
        running = shares.cumsum()
        if self._uniform is None or noise.rng.random() >= noise.correlation:
            self._uniform = noise.rng.random()
        choice = int(running.searchsorted(self._uniform * running[-1], side="right"))
        return np.array([choice], np.float32), math.log(shares[choice])
