"""The SmoothRL update. docs/smoothrl.md has the equations."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.learner import Batch, Counters, Learner, as_arrays, carried_back
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns, Replay, draw
from smoothrl.algorithms.smoothrl.networks import Actor, Critics, Normaliser
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.algorithms.smoothrl.transitions import LEAD_IN, transitions
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Episode
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.core.spec import HeadSpec

ACTION_GAIN = 6.0  # exploration moves u by about 0.15; this brings it near the inputs' scale
AVERAGE_RATE = 0.02
ACTOR_DECAY, CRITIC_DECAY = 1.0, 0.7
ACTOR_EVERY = 2  # critic updates
ROUND = 40  # updates that share one set of targets, which stands in for a target network
_DOUBT = 0.03
_LOST_AT_LIMIT = 0.5  # of a chance of success, or stalling would look safer than trying
_DRAWS = 2.5  # how often a round draws each transition of its sample, on average


class SmoothRL(Learner):
    spec: ChunkSpec
    basis: Tensor
    fade: Tensor
    projection: Tensor
    value_scale: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec := ChunkSpec.of(spec), config)
        self.replay = Replay(config.replay_size)
        # Set once a success has run to the time limit. The limit is then the moment at which
        # the task is judged, not an interruption, and nothing lies beyond it to bootstrap from.
        self.judged_at_limit = False
        self.normaliser = Normaliser(spec.input_size)
        self.actor = Actor(spec, config.actor_hidden)
        size = spec.input_size + spec.output_shape[0] * spec.output_shape[1]
        self.critics = Critics(size, config.critic_hidden, config.critics)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.register_buffer("value_scale", torch.ones(()))
        for name in ("basis", "fade", "projection"):
            self.register_buffer(name, torch.tensor(getattr(spec, name)), persistent=False)
        self.to(config.device)
        self._averages: list[Tensor] = list(self.average_actor.parameters())
        self.actor_optimiser = AdamW(self.actor, ACTOR_DECAY)
        self.critic_optimiser = AdamW(self.critics, CRITIC_DECAY)

    def add_episode(self, episode: Episode) -> None:
        config = self.config
        columns = transitions(
            episode, self.spec, config.gamma, config.reward, self.encoder, config.skip_outliers
        )
        self.replay.add(columns, episode.robot)
        if config.reward == "success" and episode.success and episode.ending == "truncated":
            self.judged_at_limit = True

    def replay_size(self) -> int:
        return len(self.replay)

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        config = self.config
        if not len(self.replay):
            raise InputError(
                "no correction ran in the warm-up: every episode was over, or its outcome fixed, "
                f"within timing.budget ({self.spec.budget} frames); lower the budget"
            )
        if counters.episodes == config.warmup_episodes:
            self.fit_scales(self.replay.everything())
            self.learn(range(config.critic_warmup_updates), rng, actor=False)
            return 0
        count = config.updates_after(self.replay.newest_size)
        self.learn(range(counters.updates, counters.updates + count), rng, actor=True)
        return count

    def fit_scales(self, warmup: Columns) -> None:
        batch = self._tensors(warmup)
        self.normaliser.fit(batch["inputs"])
        if self.config.reward == "env":
            # About the size of a return, so that values are of order 1 as they are for success.
            size = batch["reward"].square().mean().sqrt() / (1 - batch["discount"].mean() + 1e-3)
            self.value_scale.copy_(torch.where(size > 0, size, 1.0))

    def learn(self, updates: range, rng: np.random.Generator, actor: bool) -> None:
        """These updates of the critics, by their numbers."""
        size = self.config.batch_size
        for first in range(0, len(updates), ROUND):
            numbers = updates[first : first + ROUND]
            sample = self.replay.sample(round(ROUND * size / _DRAWS), rng, self.config.sampling)
            prepared = self.prepare(sample)
            errors = self._errors(prepared) if self.config.sampling == "priority" else None
            drawn, weights = draw(sample["share"], errors, (len(numbers), size), rng)
            rows = torch.from_numpy(drawn).to(self.basis.device).flatten()
            weighed = None if errors is None else torch.from_numpy(weights).to(self.basis.device)
            batches = {
                name: torch.split(column.index_select(0, rows), size)
                for name, column in prepared.items()
            }
            for i, number in enumerate(numbers):
                self.update_critics(
                    batches["joined"][i],
                    batches["target"][i],
                    None if weighed is None else weighed[i],
                )
                if actor and number % ACTOR_EVERY == 0:
                    self.update_actor({name: column[i] for name, column in batches.items()})

    @torch.no_grad()
    def prepare(self, episodes: Columns) -> Batch:
        """All that the updates need of these whole episodes, worked out once."""
        batch = self._tensors(episodes)
        inputs, carried = self.normaliser(batch["inputs"]), self.fade * batch["previous"][:, None]
        u = self.projection @ (batch["executed"] - carried)
        own, human = batch["own"][..., None], batch["human"][:, None, None]
        # Until something has paid, any slope of the critics is an accident of their start.
        reach = self.projection @ (own * self.basis) * batch["reward"].any()
        prepared = {
            "inputs": inputs,
            "joined": _joined(inputs, u),
            "target": self.targets(batch),
            "previous": batch["previous"][:, None],
            # As run, u is reach @ u + fixed: frames from elsewhere stay, and pass no gradient.
            "reach": reach,
            "fixed": self.projection @ ((1 - own) * (batch["executed"] - carried)),
            "anchor": (human > 0) * u.clamp(-1, 1),
            "pull": human * self.config.clone_weight + (1 - human) * self.config.anchor_weight,
        }
        if any(dict(self.config.smoothness).values()):
            prepared["path"] = batch["path"] + functional.pad(carried, (0, 0, LEAD_IN, 0))
        return prepared

    def targets(self, batch: Batch) -> Tensor:
        """(N,): the λ-return, which mixes the next decision's value with what really followed."""
        following = self.normaliser(batch["next_inputs"])
        ahead = self._value(self.critics(_joined(following, self.actor(following)))).mean(dim=0)
        is_success = self.config.reward == "success"
        lost = 1 if self.judged_at_limit else _LOST_AT_LIMIT * is_success
        discount = batch["discount"] * (1 - lost * batch["at_limit"])
        trace = self.config.trace * batch["goes_on"]
        target = batch["reward"] / self.value_scale + discount * (1 - trace) * ahead
        target = carried_back(target, discount * trace)
        # A critic that is never sure keeps a slope for the actor.
        return target.lerp(target.new_tensor(0.5), _DOUBT * is_success)

    @torch.no_grad()
    def update_critics(self, joined: Tensor, target: Tensor, weights: Tensor | None) -> None:
        trace = self.critics.trace(joined)
        # The gradient of cross-entropy for a logit, and of half the squared error otherwise.
        error = (self._value(trace.output) - target) / trace.output.numel()
        error = error if weights is None else error * weights
        self.critic_optimiser.step(self.critics.gradient(trace, error), self.config.critic_lr)

    def update_actor(self, batch: Batch) -> None:
        """The loss is the mean squared distance from the anchor and the last u, less the value."""
        u, config, weights = self.actor(batch["inputs"]), self.config, self.actor_optimiser.weights
        with torch.no_grad():
            slope = batch["pull"] * (u - batch["anchor"])
            slope.add_(u - batch["previous"], alpha=config.steadiness).mul_(2 / u.numel())
            slope -= self.value_slope(u, batch)
        if "path" in batch:
            slope += torch.autograd.grad(self.roughness(u, batch), u)[0]
        self.actor_optimiser.step(torch.autograd.grad(u, weights, slope), config.lr)
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, weights, AVERAGE_RATE)

    def value_slope(self, u: Tensor, batch: Batch) -> Tensor:
        """Of the mean Q at u (B, knots, J). The committed rows are inputs, and have no part."""
        inputs, reach = batch["inputs"], batch["reach"]
        trace = self.critics.trace(_joined(inputs, torch.baddbmm(batch["fixed"], reach, u)))
        slope = torch.full_like(trace.output, ACTION_GAIN / trace.output.numel())
        if self.config.reward == "success":
            slope = torch.ops.aten.sigmoid_backward.default(slope, trace.output.sigmoid())
        as_run = self.critics.input_gradient(trace, slope, slice(inputs.shape[1], None))
        return torch.bmm(reach.mT, as_run.view_as(u))

    def roughness(self, u: Tensor, batch: Batch) -> Tensor:
        """Squared differences of orders 1 to 3, across the seam and the execution region."""
        path = batch["path"] + functional.pad(self.basis @ u, (0, 0, LEAD_IN, 0))
        total, weights = path.new_zeros(()), self.config.smoothness
        for order, weight in enumerate((weights.velocity, weights.acceleration, weights.jerk), 1):
            total = total + weight * path[:, LEAD_IN - order :].diff(order, dim=1).square().mean()
        return total

    def head_weights(self) -> dict[str, Array]:
        return as_arrays(self.normaliser.state_dict() | self.average_actor.state_dict())

    @torch.no_grad()
    def _errors(self, prepared: Batch) -> Array:
        errors = self._value(self.critics(prepared["joined"])).mean(dim=0) - prepared["target"]
        return errors.cpu().numpy()

    def _value(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self.config.reward == "success" else output


def _joined(inputs: Tensor, u: Tensor) -> Tensor:
    return torch.cat([inputs, ACTION_GAIN * u.flatten(1)], dim=1)
