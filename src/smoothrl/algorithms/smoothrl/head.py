"""The paper's head: one correction for each chunk, made as the chunk arrives."""

import math

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.control.head import Head, Proposal
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadVersion


class ChunkHead(Head):
    """Without a version, u is zero but for the noise."""

    spec_type = ChunkSpec
    spec: ChunkSpec

    def check(self, version: HeadVersion) -> None:
        mlp.check_sizes(version, self.spec.input_size, math.prod(self.spec.output_shape))

    def decide(self, proposal: Proposal) -> Decision:
        spec = self.spec
        seam = proposal.seam
        earlier = proposal.earlier
        decision = self.record(proposal, self.joined(proposal, spec.absorbs_corrections))
        if seam:
            decision.previous = seam.correction[-1]
        if earlier and spec.ramps_speed and decision.previous.any():
            decision.previous = spec.pace(earlier.correction)
        history = earlier.history if earlier else 0
        decision.history = decision.previous + np.float32(mlp.HISTORY_DECAY) * history
        decision.correction = self.correct(decision, spec.budget, decision.state)
        return decision

    def correct(self, decision: Decision, row: int, state: Array) -> Array:
        u = self.output(decision)
        if self.exploration:
            u = (u + self.exploration.sample(u.shape)).clip(-1, 1)
        return self.spec.correction(u, decision.previous)

    def with_reserve(self, decision: Decision) -> Array:
        """Where corrections add up, this one keeps its speed for one more stride."""
        spec = self.spec
        correction = decision.correction
        if not spec.ramps_speed:
            return correction
        shares = np.arange(1, spec.stride + 1, dtype=np.float32)[:, None] / spec.stride
        return np.concatenate([correction, correction[-1] + shares * spec.pace(correction)])

    def output(self, decision: Decision) -> Array:
        """u (knots, J), without noise."""
        if not self.version:
            return np.zeros(self.spec.output_shape, np.float32)
        inputs = mlp.normalised(self.spec.inputs(decision, self.weights), self.weights)
        u: Array = np.tanh(mlp.forward(mlp.layers_of(self.weights), inputs))
        return u.reshape(self.spec.output_shape)
