"""How a head explores; and for one that chooses its own action, how likely that choice was."""

import math

import numpy as np

from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.core.protocols import Array, Mask

LEAST_STD = 1e-3

_LONGEST_REPEAT = 100  # decisions


def best(spec: DirectSpec, output: Array, legal: Mask) -> Array:
    """Without exploration."""
    if not spec.choices:
        return output
    return np.array([np.where(legal, output, -np.inf).argmax()], np.float32)


class Exploration:
    """Noise on u for one episode, correlated from each chunk to the next."""

    def __init__(self, sigma: float, correlation: float | Array, rng: np.random.Generator) -> None:
        self._sigma, self._correlation = sigma, correlation
        self._rng = rng
        self._last: Array | None = None

    def sample(self, shape: tuple[int, int]) -> Array:
        noise = self._rng.standard_normal(shape, np.float32)
        if self._last is not None:
            noise = self._correlation * self._last + (1 - self._correlation**2) ** 0.5 * noise
        self._last = noise
        return np.float32(self._sigma) * noise


class Sampler:
    """The exploration of one episode. `noise` is what docs/configuration.md says of it.

    With a `correlation`, each of PPO's draws goes on from the last, and has the same distribution.
    """

    def __init__(
        self, noise: float, is_warm_up: bool, rng: np.random.Generator, correlation: float = 0.0
    ) -> None:
        self._noise, self._is_warm_up, self._rng = noise, is_warm_up, rng
        self._correlation, self._normal = correlation, Exploration(1.0, correlation, rng)
        self._uniform: float | None = None
        self._repeat, self._repeat_left = 0, 0

    def draw(
        self, spec: DirectSpec, output: Array | None, log_std: Array | None, legal: Mask
    ) -> tuple[Array, float | None]:
        """A choice's number (1,) or u (A,), and its log-probability. No output is no version."""
        if spec.algorithm == "dqn":
            return self._greedy_or_not(spec, output, legal), None
        if spec.choices:
            return self._softmax(
                np.zeros(spec.choices, np.float32) if output is None else output, legal
            )
        if output is None and self._is_warm_up:
            u = self._rng.uniform(-1, 1, spec.action_size)
            return u.astype(np.float32), -spec.action_size * math.log(2)
        noise = self._normal.sample(spec.output_shape)[0]
        most = np.full(len(noise), math.log(max(self._noise, LEAST_STD)))
        log_std = most if log_std is None else np.minimum(log_std, most)
        u = (0 if output is None else output) + np.exp(log_std) * noise
        logprob = -(noise**2 / 2 + log_std + math.log(2 * math.pi) / 2).sum()
        return u.astype(np.float32), float(logprob)

    def _softmax(self, scores: Array, legal: Mask) -> tuple[Array, float]:
        masked = np.where(legal, scores.astype(float), -np.inf)
        weights = np.exp(masked - masked.max())
        shares = (1 - self._noise) * weights / weights.sum() + self._noise * legal / legal.sum()
        running = shares.cumsum()
        if self._uniform is None or self._rng.random() >= self._correlation:
            self._uniform = self._rng.random()
        choice = int(running.searchsorted(self._uniform * running[-1], side="right"))
        return np.array([choice], np.float32), math.log(shares[choice])

    def _greedy_or_not(self, spec: DirectSpec, output: Array | None, legal: Mask) -> Array:
        """A random action is kept up for a while, which gets further than dithering does."""
        if not (self._repeat_left and legal[self._repeat]):
            # A whim lasts about 3.5 decisions, and `noise` is the share of all that are whims.
            rate = self._noise / (self._noise + 3.5 * (1 - self._noise))
            if output is not None and self._rng.random() >= rate:
                self._repeat_left = 0
                return best(spec, output, legal)
            self._repeat = int(self._rng.choice(np.flatnonzero(legal)))
            self._repeat_left = min(int(self._rng.zipf(2)), _LONGEST_REPEAT)
        self._repeat_left -= 1
        return np.array([self._repeat], np.float32)
