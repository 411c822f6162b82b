"""The heads that decide once a chunk, as it arrives: SmoothRL's, PPO's and DQN's."""

import zlib
from dataclasses import dataclass

import numpy as np

from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.exploration import Exploration, Sampler, best
from smoothrl.control.head import Proposal
from smoothrl.control.seams import smooth_seam
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Decision
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.observation import state_of
from smoothrl.core.protocols import Array
from smoothrl.core.spec import HISTORY_DECAY, INPUT_LIMIT, HeadSpec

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
class ChunkHead:
    """What corrects the chunks of one episode. Without a version, u is zero but for the noise."""

    spec: HeadSpec
    version: HeadVersion | None = None
    exploration: Exploration | Sampler | None = None

    takes_candidates = is_reactive = False

    @classmethod
    def exploring(
        cls,
        spec: HeadSpec,
        version: HeadVersion | None,
        train: TrainConfig,
        done: tuple[int, int],
        rng: np.random.Generator,
    ) -> "ChunkHead":
        """After `done` episodes and frames of training."""
        noise, learned = train.at(*done).noise, done[0] - train.warmup_episodes
        level = noise.level(learned, done[1])
        if not isinstance(spec, DirectSpec):
            return cls(spec, version, Exploration(level, noise.correlation, rng))
        if spec.algorithm == "dqn":
            return cls(spec, version, Sampler(level, learned < 0, rng))
        # PPO learns how much to explore. Early on, some of its episodes hold their course.
        is_steady = rng.random() < _STEADY_SHARE * (1 - noise.progress(learned, done[1]))
        level = noise.end if spec.choices else noise.start
        return cls(spec, version, Sampler(level, learned < 0, rng, noise.correlation * is_steady))

    @property
    def number(self) -> int:
        return self.version.version if self.version else 0

    def decide(self, proposal: Proposal) -> Decision:
        is_direct = isinstance(self.spec, DirectSpec)
        return (self._decide_action if is_direct else self._decide_correction)(proposal)

    def react(self, row: int, state: Array) -> Array:
        raise AssertionError("it is not reactive")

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
        if isinstance(self.exploration, Sampler):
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

    def _decide_correction(self, proposal: Proposal) -> Decision:
        """Bound the reference, smooth its seam, and only then have the head correct it."""
        spec, answer, seam, earlier = self.spec, proposal.answer, proposal.seam, proposal.earlier
        committed, rejoining, observation = (
            proposal.committed,
            proposal.rejoining,
            proposal.observation,
        )
        reference = spec.bounded(answer["actions"])
        previous = seam.correction[-1] if seam else np.zeros_like(reference[0])
        if earlier and spec.ramps_speed and previous.any():
            previous = spec.pace(earlier.correction)
        if seam and (frames := spec.seam_frames or rejoining):
            lead_in = seam.reference + seam.correction * spec.absorbs_corrections
            smoothed = smooth_seam(reference, seam.row, lead_in, frames, spec.is_delta)
            dims = slice(None) if rejoining else spec.dims
            reference[:, dims] = spec.bounded(smoothed)[:, dims]
        decision = Decision(
            frame=proposal.frame,
            latency_ns=0,
            state=state_of(observation),
            features=answer["features"],
            committed=reference[: spec.budget] if committed is None else committed,
            reference=reference,
            previous=previous,
            history=previous + np.float32(HISTORY_DECAY) * (earlier.history if earlier else 0),
            correction=np.zeros(0, np.float32),
            observation=observation,
            embeddings=answer["embeddings"],
        )
        decision.correction = self.correct(decision)
        return decision

    def _decide_action(self, proposal: Proposal) -> Decision:
        """For a head that chooses. Its action is the reference, from the first row to the last."""
        spec, answer, observation = self.spec, proposal.answer, proposal.observation
        committed, frame, legal = proposal.committed, proposal.frame, proposal.legal
        assert isinstance(spec, DirectSpec)
        features, advice = answer["features"], None
        if spec.is_advised:
            row = min(spec.budget if frame else 0, len(answer["actions"]) - 1)
            advice = spec.encoded(spec.bounded(answer["actions"][row]))
            features = np.concatenate([features, advice])
        nothing = np.zeros(len(spec.residual_bound), np.float32)
        is_masked = spec.choices and np.shape(legal) == (spec.choices,) and np.any(legal)
        decision = Decision(
            frame=frame,
            latency_ns=0,
            state=state_of(observation),
            features=features,
            committed=np.tile(nothing, (spec.budget, 1)) if committed is None else committed,
            reference=nothing,
            previous=nothing,
            history=nothing,
            correction=nothing[None],
            legal=np.array(legal, bool).astype(np.float32) if is_masked else None,
            observation=observation,
            embeddings=answer["embeddings"],
        )
        decision.reference = np.tile(self.choose(decision, advice), (spec.rows, 1))
        return decision
