"""A head that chooses the action itself, and holds it for a stride."""

import zlib
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.control.head import Exploration, Head, Proposal
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadVersion


class DirectHead(Head, ABC):
    """Its action is the decision's reference, from the first row to the last."""

    spec_type = DirectSpec
    spec: DirectSpec

    def check(self, version: HeadVersion) -> None:
        mlp.check_sizes(version, self.spec.input_size, self.spec.action_size)

    @abstractmethod
    def draw(
        self, noise: Exploration, output: Array | None, legal: Mask
    ) -> tuple[Array, float | None]:
        """While exploring: a choice's number (1,) or u (A,), and its log-probability."""

    def decide(self, proposal: Proposal) -> Decision:
        spec = self.spec
        suggested = proposal.answer["actions"]
        legal = proposal.legal
        nothing = np.zeros((spec.rows, len(spec.residual_bound)), np.float32)
        decision = self.record(proposal, nothing)
        decision.correction = nothing[:1]
        advice = None
        if spec.is_advised:
            row = min(spec.budget if proposal.frame else 0, len(suggested) - 1)
            advice = spec.encoded(spec.space.clip(suggested[row]))
            decision.features = np.concatenate([decision.features, advice])
        if spec.choices and np.shape(legal) == (spec.choices,) and np.any(legal):
            decision.legal = np.array(legal, bool).astype(np.float32)
        decision.reference = self.choose(decision, advice)[None].repeat(spec.rows, axis=0)
        return decision

    def choose(self, decision: Decision, advice: Array | None) -> Array:
        """The action (A,). The decision gets `drawn` and `logprob`.

        Without a version and without exploration it is the base's `advice`, or else arbitrary.
        """
        spec = self.spec
        legal = np.ones(spec.choices, bool) if decision.legal is None else decision.legal > 0
        output = self.output(decision) if self.version else None
        if self.exploration:
            decision.drawn, decision.logprob = self.draw(self.exploration, output, legal)
            return spec.action(decision.drawn)
        if output is None:
            output = self._arbitrary(decision) if advice is None else advice
        decision.drawn = self.greedy(output, legal)
        return spec.action(decision.drawn)

    def _arbitrary(self, decision: Decision) -> Array:
        """Random scores that the same state gets again, or the middle of a continuous range."""
        if not self.spec.choices:
            return np.zeros(self.spec.action_size, np.float32)
        rng = np.random.default_rng([decision.frame, zlib.crc32(decision.state.tobytes())])
        return rng.random(self.spec.action_size, np.float32)

    def greedy(self, output: Array, legal: Mask) -> Array:
        if not self.spec.choices:
            return output
        return np.array([np.where(legal, output, -np.inf).argmax()], np.float32)

    def output(self, decision: Decision) -> Array:
        """(action_size,): a score for each choice, or else u."""
        if not self.version:
            return np.zeros(self.spec.action_size, np.float32)
        inputs = mlp.normalised(self.spec.inputs(decision, self.weights), self.weights)
        return mlp.forward(self._layers, inputs)

    @cached_property
    def _layers(self) -> mlp.Layers:
        return mlp.layers_of(self.weights)
