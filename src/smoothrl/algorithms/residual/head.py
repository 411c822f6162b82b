"""The head: it picks one of the base's candidates, and corrects it at every frame."""

from collections.abc import Mapping

import numpy as np

from smoothrl.algorithms.exploration import Exploration
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.control.head import Proposal
from smoothrl.control.seams import smooth_seam
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Decision
from smoothrl.core.head_version import HeadVersion, layers_of
from smoothrl.core.observation import state_of
from smoothrl.core.protocols import Array
from smoothrl.core.spec import INPUT_LIMIT, HeadSpec

# u passes two first-order filters. Each goes this far toward it in a frame, over the stride.
_DELTA_RATE, _POSITION_RATE = 3.0, 2.0
_PERSISTENCE = 4
_CAUTION = 0.5  # of the critics' disagreement, which counts against a candidate
_COHERENCE = 1.0  # in logits: what an average miss of the committed actions counts against one


class ResidualHead:
    """Without a version it has no critics to ask, and u is zero but for the noise."""

    is_reactive = True
    _u: Array  # (J,), after smoothing

    def __init__(
        self, spec: HeadSpec, version: HeadVersion | None = None, noise: Exploration | None = None
    ) -> None:
        # Robots that each measured an `auto` bound all act by the one that was learned with.
        spec = version.spec if version else spec
        assert isinstance(spec, ResidualSpec)
        self.spec, self._noise = spec, noise
        self.number = version.version if version else 0
        self.takes_candidates = bool(version or noise)
        self._tensors: Mapping[str, Array] = version.tensors if version else {}
        self._networks = {
            name: layers_of(self._tensors, name) for name in ("layers", "critic", "delayed")
        }
        rates = np.where(spec.is_delta[spec.dims], _DELTA_RATE, _POSITION_RATE) / spec.stride
        self._rates = rates.clip(max=1).astype(np.float32)
        self._steps = np.arange(1, spec.stride + 1, dtype=np.float32)[:, None] / spec.stride
        self._begin()

    @classmethod
    def exploring(
        cls,
        spec: HeadSpec,
        version: HeadVersion | None,
        train: TrainConfig,
        done: tuple[int, int],
        rng: np.random.Generator,
    ) -> "ResidualHead":
        noise = train.at(*done).noise
        level = noise.level(done[0] - train.warmup_episodes, done[1])
        acting = version.spec if version else spec
        assert isinstance(acting, ResidualSpec)
        # Noise on a speed moves the robot only if it lasts.
        lasting = noise.correlation ** np.where(acting.integrates, 1 / _PERSISTENCE, 1)
        return cls(spec, version, Exploration(level, lasting.astype(np.float32), rng))

    def decide(self, proposal: Proposal) -> Decision:
        spec, answer, seam = self.spec, proposal.answer, proposal.seam
        if proposal.earlier is None:
            self._begin()
        candidates = self._joined(proposal)
        decision = Decision(
            frame=proposal.frame,
            latency_ns=0,
            state=state_of(proposal.observation),
            features=answer["features"],
            committed=candidates[0, : spec.budget]
            if proposal.committed is None
            else proposal.committed,
            reference=candidates[0],
            previous=self._in_action_units(self._u),
            history=self._in_action_units(self._history),
            correction=np.zeros((spec.stride, candidates.shape[2]), np.float32),
            observation=proposal.observation,
            embeddings=answer["embeddings"],
        )
        if self._noise:
            self._offset = self._noise.sample(spec.output_shape)[0]
        self._reached = np.zeros_like(self._u)
        if self.number:
            self._context = spec.context(decision, self._tensors)
        plans = spec.ahead(spec.effects(candidates))
        self._plan = plans[0]
        if proposal.state is None:
            decision.correction = self._correct_ahead(decision)
        elif len(candidates) > 1:
            decision.values = -_COHERENCE * self._misses(proposal)
            if self.number:
                row = min(seam.row, candidates.shape[1] - 1) if seam else 0
                decision.values += self._values(proposal.state, plans[:, row])
            best = int(decision.values.argmax())
            decision.reference, self._plan = candidates[best], plans[best]
        return decision

    def react(self, row: int, state: Array) -> Array:
        u = self._offset
        if self.number:
            u = u + self._act("layers", self._inputs(state, self._context, self._plan[row]))
        return self._advance(u)

    def output(self, decision: Decision) -> Array:
        spec = self.spec
        if not self.number:
            return np.zeros(spec.output_shape, np.float32)
        self._history = spec.scaled(decision.history)
        plan = spec.ahead(spec.effects(decision.reference))[0]
        inputs = self._inputs(decision.state, spec.context(decision, self._tensors), plan)
        return self._act("layers", inputs)[None]

    def _begin(self) -> None:
        zeros = np.zeros(len(self.spec.dims), np.float32)
        self._offset = self._halfway = self._u = self._history = self._reached = zeros

    def _joined(self, proposal: Proposal) -> Array:
        """(N, H, A): the candidates, within the bounds, each going on from what has just run."""
        spec, seam, answer = self.spec, proposal.seam, proposal.answer
        candidates = spec.bounded(answer.get("candidates", answer["actions"][None]))
        if seam is None or seam.row >= candidates.shape[1]:
            return candidates
        integrates = np.zeros(len(spec.is_delta), bool)
        integrates[spec.dims] = spec.integrates
        lead_in = seam.reference + seam.correction * integrates
        if frames := spec.seam_frames or proposal.rejoining:
            smoothed = smooth_seam(candidates, seam.row, lead_in, frames, spec.is_delta)
            dims = slice(None) if proposal.rejoining else spec.dims
            candidates[..., dims] = smoothed[..., dims]
        elif integrates.any() and seam.foreseen is not None:
            # The base went on from the committed actions, which have been corrected since.
            motion = candidates[:, seam.row - 1] - candidates[:, spec.budget - 1]
            # No more than corrections could have added, however a late chunk differs from the last.
            most = (
                np.array(spec.residual_bound, np.float32) * integrates * 2 * seam.row / spec.stride
            )
            candidates += (lead_in[-1] - seam.foreseen - motion).clip(-most, most)[:, None]
        if seam.row and integrates.any():  # this row never runs, and gives the next one its speed
            candidates[:, seam.row - 1, integrates] = lead_in[-1, integrates]
        return spec.bounded(candidates)

    def _misses(self, proposal: Proposal) -> Array:
        """(N,): how far each candidate's first rows are from the committed actions, over the mean.

        Those rows never run. The rest of a chunk makes sense only if the robot did much the same.
        """
        spec, candidates = self.spec, proposal.answer["candidates"]
        if proposal.committed is None or not spec.budget:
            return np.zeros(len(candidates), np.float32)
        gaps = spec.scaled(spec.bounded(candidates[:, : spec.budget]) - proposal.committed)
        misses = np.square(gaps).mean(axis=(1, 2))
        return np.asarray(misses / (misses.mean() + 1e-4), np.float32)

    def _values(self, state: Array, plans: Array) -> Array:
        """(N,): what the critics make of each plan (N, J), with its own correction."""
        inputs, (least, greatest) = (
            self._inputs(state, self._context, plans),
            self.spec.effect_limits,
        )
        u = self._act("layers", inputs).clip(least - plans, greatest - plans)
        values = critics(self._networks["critic"], np.concatenate([inputs, u], axis=1))
        return np.asarray(values.mean(axis=0) - _CAUTION * values.std(axis=0))

    def _correct_ahead(self, decision: Decision) -> Array:
        """A server sees nothing newer than the base did, so one u has to last for the chunk."""
        spec = self.spec
        if not self.number:
            return decision.correction
        inputs = self._inputs(decision.state, self._context, self._plan[spec.budget])
        rows = np.concatenate([decision.committed, decision.reference[spec.budget :]])
        pending = spec.ahead(spec.effects(rows))[0]
        mean, scale = (self._tensors[name][-len(pending) :] for name in ("mean", "scale"))
        u = self._act("delayed", np.concatenate([inputs, (pending - mean) / scale]))
        return np.stack([self._advance(u)[0] for _ in range(spec.stride)])

    def _advance(self, wanted: Array) -> Array:
        """Smooth this frame's u, and return the correction (stride, A) if it were to stay so."""
        spec = self.spec
        self._halfway = self._halfway + self._rates * (wanted.clip(-1, 1) - self._halfway)
        self._u = self._u + self._rates * (self._halfway - self._u)
        self._history = spec.next_history(self._history, self._u)
        rows = np.where(spec.integrates, self._reached + self._steps * self._u, self._u).clip(-1, 1)
        self._reached = rows[0]
        return self._in_action_units(rows)

    def _inputs(self, state: Array, context: Array, plans: Array) -> Array:
        """(..., input_size), normalised, for plans (..., J)."""
        inputs = np.empty((*plans.shape[:-1], self.spec.input_size), np.float32)
        inputs[..., : -plans.shape[-1]] = np.concatenate([state, context, self._history])
        inputs[..., -plans.shape[-1] :] = plans
        normalised = (inputs - self._tensors["mean"]) / self._tensors["scale"]
        return normalised.clip(-INPUT_LIMIT, INPUT_LIMIT)

    def _act(self, network: str, x: Array) -> Array:
        for i, (weight, bias) in enumerate(self._networks[network]):
            x = (_silu(x) if i else x) @ weight.T + bias
        return np.tanh(x)

    def _in_action_units(self, u: Array) -> Array:
        actions = np.zeros((*u.shape[:-1], len(self.spec.residual_bound)), np.float32)
        actions[..., self.spec.dims] = u * self.spec.bound
        return actions


def critics(layers: list[tuple[Array, Array]], x: Array) -> Array:
    """(N, input_size + J) to (members, N). The twin of networks.Critics."""
    for i, (weight, bias) in enumerate(layers):
        if i:
            x = x - x.mean(axis=-1, keepdims=True)
            x = _silu(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + 1e-5))
        x = x @ weight + bias
    return x[..., 0]


def _silu(x: Array) -> Array:
    """In a form that cannot overflow."""
    return np.asarray(x * (0.5 + 0.5 * np.tanh(x / 2)))
