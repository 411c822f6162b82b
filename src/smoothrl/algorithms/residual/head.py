"""The head: it makes one chunk of the base's candidates, and corrects it at every frame."""

import copy
from collections.abc import Mapping

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.algorithms.residual import choices
from smoothrl.algorithms.residual.candidates import averaged, mismatches
from smoothrl.algorithms.residual.ensemble import Ensemble
from smoothrl.algorithms.residual.priors import prior_for
from smoothrl.algorithms.residual.smoother import UNIT, Smoother
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.tuning import Tuning
from smoothrl.config.schema import NoiseConfig
from smoothrl.control.head import Exploration, Head, Proposal
from smoothrl.control.seams import BLEND_STRIDES, smooth_seam
from smoothrl.core.arrays import clipped, silu
from smoothrl.core.protocols import Array
from smoothrl.perception.cameras import Sight
from smoothrl.perception.encoder import encoder_in, keypoint_size
from smoothrl.records.episode import Decision
from smoothrl.records.spec import HeadSpec, HeadVersion

_PERSISTENCE = 4  # times as long that noise lasts on a speed, and as short beside a clone
_CAUTION = 0.5  # of the critics' disagreement, which counts against a candidate
# Of a change of version. Choices already drop a part that does harm, and young networks move so far
# with each version that counting all of it rolls healthy heads back.
_SHARE_IN_TRAINING = 0.1
_NETWORKS = ("layers", "critic", "delayed")  # the first is the actor


class ResidualHead(Head):
    """Without a version it has no critics to ask, and u is zero but for the noise."""

    is_reactive = True
    takes_candidates = True
    tuning = Tuning()
    spec_type = ResidualSpec
    spec: ResidualSpec
    _offset: Array  # (J,): the chunk's exploration noise
    _delayed: Array | None  # a server's one u for the whole chunk

    def __init__(
        self,
        spec: HeadSpec,
        version: HeadVersion | None = None,
        exploration: Exploration | None = None,
    ) -> None:
        super().__init__(version.spec if version else spec, version, exploration)
        spec = self.spec
        self._networks = {name: mlp.layers_of(self.weights, name) for name in _NETWORKS}
        self._clone = None
        if "clone_linear" in self.weights:
            self._clone = Ensemble(self.weights, len(spec.dims), spec.state_size)
        self._smoother = Smoother(spec)
        self._zeros = np.zeros(len(spec.dims), np.float32)
        self.is_idle = not (version or exploration)
        self._encoder = encoder_in(self.weights)
        self._visual = np.zeros(spec.visual_size, np.float32)
        self._keypoints = np.zeros(keypoint_size(self.weights), np.float32)
        self._is_blind = False  # a camera that it needs is missing, so the base acts alone
        self._trust = float(self.weights["trust"][0]) if "trust" in self.weights else 1.0
        is_of_format_2 = version is not None and "trust" not in self.weights
        if self.is_idle or is_of_format_2:  # which was trained with no blend and no choices
            self._blend = 0.0
            self._acts = is_of_format_2
        else:
            self._blend = self.tuning.blend
            self.choices = self.choose(self.weights.get("tally", choices.empty_tally()))
            self._acts = bool(self.choices.get("actor"))
            if self.choices.get("actor") == 0:  # so that the episodes judge the slow seam with it
                self._is_as_the_base = spec.blends_base
        self._imitation = self.choices.get("imitation", 0.0)
        self._is_led = spec.pull_leads & (self._imitation == 1)
        if self._imitation and "clone_reach" in self.weights:
            self.reach = spec.unscaled(self.weights["clone_reach"])
        self._begin()

    def choose(self, tally: Array) -> choices.Choices:
        """For this episode: the best by the evidence, or in training a draw."""
        names = choices.offered(self.spec, self.weights)
        prior = prior_for(self.spec, self.weights)
        best = choices.stored(self.weights) or choices.best(tally, names, prior)
        if not self.exploration:
            return best
        drawn = choices.drawn(tally, names, prior, self.exploration.rng)
        if self.spec.pull_leads.any():
            drawn = choices.with_room_for_noise(drawn, self.exploration.rng)
        self.is_experiment = any(drawn[name] != best[name] for name in names)
        return drawn

    def check(self, version: HeadVersion) -> None:
        mlp.check_sizes(version, self.spec.input_size, len(self.spec.dims))

    @classmethod
    def explore(
        cls, spec: HeadSpec, noise: NoiseConfig, done: tuple[int, int], rng: np.random.Generator
    ) -> Exploration:
        """Noise on a speed moves the robot only if it lasts.

        Beside a clone, lasting noise is a steady miss, which costs more than it teaches.
        """
        spec = ResidualSpec.of(spec)
        otherwise = _PERSISTENCE if spec.has_room_to_imitate else 1
        lasting = noise.correlation ** np.where(spec.integrates, 1 / _PERSISTENCE, otherwise)
        return Exploration(noise.level(*done), lasting.astype(np.float32), rng)

    def see(self, sight: Sight) -> None:
        if self._encoder:
            self._is_blind = not sight.missing.isdisjoint(self._encoder.cameras)
            self._keypoints = self._encoder.all_keypoints(sight.pictures)
            self._visual = self._encoder.features(self._keypoints)

    def narrowed(self, proposal: Proposal) -> Proposal:
        if self.choices.get("base_noise") == 0 and "candidates" in proposal.answer:
            return averaged(proposal, self.spec)
        return proposal

    def decide(self, proposal: Proposal) -> Decision:
        """Pick a candidate, and draw the chunk's noise. `correct` then acts at every frame."""
        spec = self.spec
        if proposal.earlier is None:
            self._begin()
        if self._clone and (proposal.earlier is None or proposal.rejoining):
            self._clone.forget()
        if proposal.rejoining and proposal.seam and not proposal.seam.correction.any():
            # A person has just let go, so a correction that began in full would be a jump.
            self._strength = self._zeros
            self._smoother.start_from_rest()
        candidates = self._joined(proposal)
        self._delayed = None
        decision = self.record(proposal, candidates[0])
        if self.is_idle and len(candidates) == 1:
            return decision
        decision.previous = spec.unscaled(self._smoother.u)
        decision.history = spec.unscaled(self._smoother.history)
        if self._encoder:
            decision.visual = self._visual
            decision.keypoints = self._keypoints
        if self.exploration:
            share = self.choices.get("exploration", 1) * spec.fine_share
            self._offset = share * self.exploration.sample((1, len(spec.dims)))[0]
        self._smoother.start_chunk()
        if self.version:
            self._context = spec.features(decision, self.weights)
        plans = spec.ahead(spec.effects(candidates))
        self._plan = plans[0]
        if proposal.state is None:  # on a server
            decision.correction = self._correct_ahead(decision)
        elif len(candidates) > 1:
            decision.values = self._worth_of(candidates, plans, proposal, proposal.state)
            best = int(decision.values.argmax())
            decision.candidates = candidates[:, : spec.budget + spec.stride]
            decision.reference = candidates[best]
            self._plan = plans[best]
        return decision

    def correct(self, decision: Decision, row: int, state: Array) -> Array:
        spec = self.spec
        smoother = self._smoother
        if not (self._clone and self._imitation):
            return smoother.advance(self._wanted(state, self._plan[row]))
        perceived = self._perceived(state)
        command = self._clone.command(decision.frame + row, perceived, self._keypoints)
        # It fades in after a takeover, and out and in as a camera goes missing and comes back.
        self._strength = self._strength + smoother.rates * ((not self._is_blind) - self._strength)
        pull = self._pull_to(command, decision.reference[row], self._imitation)
        if spec.has_speeds:
            pull = np.where(self._is_led, smoother.speed_across(pull), pull)
        pull = self._strength * pull
        self.pull = spec.unscaled(pull)
        # The pull cancels the base's jitter from row to row, which it could not do if smoothed.
        if not spec.has_speeds:
            return smoother.advance(self._wanted(state, self._plan[row] + pull)) + self.pull
        u = self._wanted(state, self._plan[row] + pull) * ~self._is_led + pull * spec.integrates
        return smoother.advance_unfiltered(u, self._is_led) + spec.unscaled(pull * ~spec.integrates)

    def _wanted(self, state: Array, plan: Array) -> Array:
        """(J,): u before it is smoothed, which is the noise and the actor's output."""
        if self._is_blind:
            return self._zeros
        if not self._acts:
            return self._offset
        return self._offset + self._act("layers", self._inputs(state, self._context, plan))

    def with_reserve(self, decision: Decision) -> Array:
        """On a server, the reserve is corrected as the robot would do it if nothing changed."""
        if self._delayed is None:
            return decision.correction
        late = copy.copy(self._smoother)
        rows = len(decision.reference) - self.spec.budget - self.spec.stride
        reserve = [late.advance(self._delayed)[0] for _ in range(rows)]
        return np.stack([*decision.correction, *reserve])

    def output(self, decision: Decision) -> Array:
        spec = self.spec
        if not self.version:
            return np.zeros(len(spec.dims), np.float32)
        self._smoother.history = spec.scaled(decision.history)
        self._context = spec.features(decision, self.weights)
        if decision.visual is not None:
            self._visual = decision.visual
        if decision.keypoints is not None:
            self._keypoints = decision.keypoints
        plan = spec.ahead(spec.effects(decision.reference))[0]
        # Its networks are compared, and not its choices, which every episode's result may turn.
        pull = self._pull_from(decision.state, decision.reference[0], gain=1.0)
        u = self._act("layers", self._inputs(decision.state, self._context, plan + pull))
        return u + pull

    def share_of_change(self, choices: Mapping[str, float]) -> float:
        return _SHARE_IN_TRAINING if "exploration" in choices else 1.0

    def value(self, decision: Decision, row: int, state: Array) -> float | None:
        spec = self.spec
        if not self.version or (spec.token_size and not decision.embeddings.size):
            return None
        self._smoother.history = spec.scaled(decision.history)
        self._context = spec.features(decision, self.weights)
        plan = spec.ahead(spec.effects(decision.reference))[row]
        plan = plan + self._pull_from(state, decision.reference[row], self._imitation)
        return float(self._judge(state, plan[None]).mean())

    def _pull_from(self, state: Array, rows: Array, gain: float) -> Array:
        """(..., J): the pull by this state alone, without the clone's earlier chunks."""
        if not (self._clone and gain):
            return self._zeros
        chunk = self._clone.chunk(self._perceived(state), self._keypoints)
        return self._pull_to(chunk[0], rows, gain)

    def _perceived(self, state: Array) -> Array:
        return np.concatenate([state, self._visual, self._context], dtype=np.float32)

    def _pull_to(self, command: Array, rows: Array, gain: float) -> Array:
        """(..., J): from these rows of the base (..., A) toward the clone's command (J,)."""
        spec = self.spec
        gap = command - spec.scaled(rows) - self._smoother.reached * spec.integrates
        return clipped(np.float32(gain) * gap * spec.imitates, *UNIT)

    def _begin(self) -> None:
        self._strength = np.full(len(self.spec.dims), not self._is_blind, np.float32)
        self._offset = self._zeros
        self._smoother.start_episode()

    def _joined(self, proposal: Proposal) -> Array:
        """(N, H, A): the candidates, within the bounds, each going on from what has just run."""
        spec = self.spec
        seam = proposal.seam
        answer = proposal.answer
        candidates = spec.space.clip(answer.get("candidates", answer["actions"][None]))
        if seam is None or seam.row >= candidates.shape[1]:
            return candidates
        if self._is_as_the_base and not proposal.rejoining:
            return self._blended(candidates, seam, BLEND_STRIDES)
        if not (spec.has_speeds or spec.seam_frames or proposal.rejoining):
            return self._blended(candidates, seam, self._blend)
        integrates = spec.integrating_actions
        lead_in = seam.reference + seam.correction * integrates
        if frames := spec.seam_frames or proposal.rejoining:
            smoothed = smooth_seam(candidates, seam.row, lead_in, frames, spec.space)
            dims = slice(None) if proposal.rejoining else spec.dims
            candidates[..., dims] = smoothed[..., dims]
        elif spec.has_speeds and seam.foreseen is not None:
            # The base went on from the committed actions, which have been corrected since.
            motion = candidates[:, seam.row - 1] - candidates[:, spec.budget - 1]
            # No more than corrections could have added, however a late chunk differs from the last.
            most = spec.correction_limits[1] * integrates * 2 * seam.row / spec.stride
            candidates += clipped(lead_in[-1] - seam.foreseen - motion, -most, most)[:, None]
        if seam.row:  # this row never runs, and gives the next one its speed
            np.copyto(candidates[:, seam.row - 1], lead_in[-1], where=integrates)
        return spec.space.clip(candidates)

    def _worth_of(self, candidates: Array, plans: Array, proposal: Proposal, state: Array) -> Array:
        """(N,), in logits: by how each goes on from the committed actions, and by the critics."""
        worth = -self.tuning.coherence * mismatches(proposal, self.spec)
        if self._acts and not self._is_blind:
            row = min(proposal.seam.row, candidates.shape[1] - 1) if proposal.seam else 0
            pull = self._pull_from(state, candidates[:, row], self._imitation)
            worth += self._trust * self._values(state, plans[:, row] + pull)
        return worth

    def _values(self, state: Array, plans: Array) -> Array:
        values = self._judge(state, plans)
        return np.asarray(values.mean(axis=0) - _CAUTION * values.std(axis=0))

    def _judge(self, state: Array, plans: Array) -> Array:
        """(members, N): what the critics make of each plan (N, J), with its own correction."""
        inputs = self._inputs(state, self._context, plans)
        least, greatest = self.spec.effect_limits
        u = clipped(self._act("layers", inputs), least - plans, greatest - plans)
        return critics(self._networks["critic"], np.concatenate([inputs, u], axis=1))

    def _correct_ahead(self, decision: Decision) -> Array:
        """A server sees nothing newer than the base did, so one u has to last for the chunk."""
        spec = self.spec
        if not self.version:
            return decision.correction
        u = self._pull_ahead(decision)
        if self._acts:
            plan = self._plan[spec.budget]
            inputs = self._inputs(decision.state, self._context, plan)
            pending = spec.pending(decision)
            mean = self.weights["mean"][-len(pending) :]
            scale = self.weights["scale"][-len(pending) :]
            own = self._act("delayed", np.concatenate([inputs, (pending - mean) / scale]))
            u = u + own * ~self._is_led
        self._delayed = u
        return np.stack([self._smoother.advance(u)[0] for _ in range(spec.stride)])

    def _pull_ahead(self, decision: Decision) -> Array:
        """(J,). Where corrections add up, only the committed actions have the earlier ones."""
        if not (self._clone and self._imitation):
            return self._zeros
        chunk = self._clone.chunk(self._perceived(decision.state), self._keypoints)
        pull = self._pull_to(chunk[0], decision.reference[0], self._imitation)
        if not (self.spec.has_speeds and len(decision.committed)):
            return pull
        row = min(len(chunk), len(decision.committed)) - 1
        onward = self._pull_to(chunk[row], decision.committed[row], self._imitation)
        return np.where(self.spec.integrates, onward, pull)

    def _inputs(self, state: Array, context: Array, plans: Array) -> Array:
        """(..., input_size), normalised, for plans (..., J)."""
        shared = [state, self._visual, context, self._smoother.history]
        if plans.ndim == 1:
            inputs = np.concatenate([*shared, plans], dtype=np.float32)
        else:
            inputs = np.empty((*plans.shape[:-1], self.spec.input_size), np.float32)
            inputs[..., : -plans.shape[-1]] = np.concatenate(shared)
            inputs[..., -plans.shape[-1] :] = plans
        return mlp.normalised(inputs, self.weights)

    def _act(self, network: str, x: Array) -> Array:
        return np.tanh(mlp.forward(self._networks[network], x))


def critics(layers: mlp.Layers, x: Array) -> Array:
    """(N, input_size + J) to (members, N), as networks.Critics computes it."""
    for i, (weight, bias) in enumerate(layers):
        if i:
            x = x - x.mean(axis=-1, keepdims=True)
            x = silu(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + 1e-5))
        x = x @ weight + bias
    return x[..., 0]
