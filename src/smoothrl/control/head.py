"""The head, in NumPy."""

import zlib
from dataclasses import dataclass

import numpy as np

from smoothrl.control.choice import Chance, Exploration, best
from smoothrl.core.config import TrainConfig
from smoothrl.core.direct_spec import DirectSpec
from smoothrl.core.head_spec import INPUT_LIMIT, HeadSpec
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.interfaces import Array
from smoothrl.core.ledger import Decision

_STEADY_SHARE = 0.5


def forward(version: HeadVersion, inputs: Array) -> Array:
    """(input_size,) to u (knots, J), or to the (1, action_size) of a head that chooses."""
    x = (inputs - version.tensors["mean"]) / version.tensors["scale"]
    x = x.clip(-INPUT_LIMIT, INPUT_LIMIT)
    *hidden, (weight, bias) = version.layers
    for hidden_weight, hidden_bias in hidden:
        x = hidden_weight @ x + hidden_bias
        x = x * (1 + np.tanh(x / 2)) / 2  # SiLU, in a form that cannot overflow
    output: Array = (weight @ x + bias).reshape(version.spec.output_shape)
    return output if isinstance(version.spec, DirectSpec) else np.tanh(output)


@dataclass(frozen=True)
class Head:
    """What corrects the chunks of one episode. Without a version, u is zero but for the noise."""

    spec: HeadSpec
    version: HeadVersion | None = None
    exploration: Exploration | Chance | None = None

    @classmethod
    def exploring(
        cls,
        spec: HeadSpec,
        version: HeadVersion | None,
        train: TrainConfig,
        done: tuple[int, int],
        rng: np.random.Generator,
    ) -> "Head":
        """After `done` episodes and frames of training."""
        noise, learned = train.at(*done).noise, done[0] - train.warmup_episodes
        level = noise.level(learned, done[1])
        if not isinstance(spec, DirectSpec):
            return cls(spec, version, Exploration(level, noise.correlation, rng))
        if spec.algorithm == "dqn":
            return cls(spec, version, Chance(level, learned < 0, rng))
        # PPO learns how much to explore. Early on, some of its episodes hold their course.
        is_steady = rng.random() < _STEADY_SHARE * (1 - noise.progress(learned, done[1]))
        level = noise.end if spec.choices else noise.start
        return cls(spec, version, Chance(level, learned < 0, rng, noise.correlation * is_steady))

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
        if isinstance(self.exploration, Exploration):
            u = (u + self.exploration.sample(self.spec.output_shape)).clip(-1, 1)
        return self.spec.correction(u, decision.previous)

    def choose(self, decision: Decision, advice: Array | None) -> Array:
        """The action (A,) of a head that chooses. The decision gets `drawn` and `logprob`.

        Without a version and without exploration it is the base's `advice`, or else arbitrary.
        """
        spec = self.spec
        assert isinstance(spec, DirectSpec)
        legal = np.ones(spec.choices, bool) if decision.legal is None else decision.legal > 0
        output = self.output(decision)[0] if self.version else None
        if isinstance(self.exploration, Chance):
            log_std = self.version.tensors.get("log_std") if self.version else None
            decision.drawn, decision.logprob = self.exploration.draw(spec, output, log_std, legal)
        elif output is not None:
            decision.drawn = best(spec, output, legal)
        elif advice is not None:
            decision.drawn = best(spec, advice, legal)
        else:
            scores = np.random.default_rng([decision.frame, zlib.crc32(decision.state.tobytes())])
            guess = scores.random(spec.action_size, np.float32) * bool(spec.choices)
            decision.drawn = best(spec, guess, legal)
        return spec.action(decision.drawn)
