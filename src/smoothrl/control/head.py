"""The head, in NumPy."""

from dataclasses import dataclass

import numpy as np

from smoothrl.core.config import NoiseConfig
from smoothrl.core.head_spec import INPUT_LIMIT, HeadSpec
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.interfaces import Array
from smoothrl.core.ledger import Decision


def forward(version: HeadVersion, inputs: Array) -> Array:
    """(input_size,) to u (knots, J)."""
    x = (inputs - version.tensors["mean"]) / version.tensors["scale"]
    x = x.clip(-INPUT_LIMIT, INPUT_LIMIT)
    *hidden, (weight, bias) = version.layers
    for hidden_weight, hidden_bias in hidden:
        x = hidden_weight @ x + hidden_bias
        x = x * (1 + np.tanh(x / 2)) / 2  # SiLU, in a form that cannot overflow
    u: Array = np.tanh(weight @ x + bias).reshape(version.spec.output_shape)
    return u


class Exploration:
    """Noise on u for one episode, correlated from each chunk to the next."""

    def __init__(self, config: NoiseConfig, learned_episodes: int, rng: np.random.Generator):
        progress = np.clip(learned_episodes / max(config.episodes, 1), 0, 1)
        self._sigma = config.start + progress * (config.end - config.start)
        self._correlation = config.correlation
        self._rng = rng
        self._last: Array | None = None

    def sample(self, shape: tuple[int, int]) -> Array:
        noise = self._rng.standard_normal(shape, np.float32)
        if self._last is not None:
            noise = self._correlation * self._last + (1 - self._correlation**2) ** 0.5 * noise
        self._last = noise
        return np.float32(self._sigma) * noise


@dataclass(frozen=True)
class Head:
    """What corrects the chunks of one episode. Without a version, u is zero but for the noise."""

    spec: HeadSpec
    version: HeadVersion | None = None
    exploration: Exploration | None = None

    @property
    def number(self) -> int:
        return self.version.version if self.version else 0

    def output(self, decision: Decision) -> Array:
        """u (knots, J), without noise."""
        if self.version is None:
            return np.zeros(self.spec.output_shape, np.float32)
        return forward(self.version, self.spec.inputs(decision, self.version.tensors))

    def correct(self, decision: Decision) -> Array:
        """The correction (stride, A) of the execution region."""
        u = self.output(decision)
        if self.exploration:
            u = (u + self.exploration.sample(self.spec.output_shape)).clip(-1, 1)
        return self.spec.correction(u, decision.previous)
