"""The paper's update, in the order of its equations in docs/method.md."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.learner import ActorCritic, Batch, Counters, as_arrays, carried_back
from smoothrl.algorithms.networks import Actor, Normaliser
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns, Replay
from smoothrl.algorithms.smoothrl.networks import Critics
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.algorithms.smoothrl.transitions import LEAD_IN, transitions
from smoothrl.config.schema import TrainConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec

ACTION_GAIN = 6.0  # exploration moves u by about 0.15; this brings it near the inputs' scale
AVERAGE_RATE = 0.02  # of the moving average of the actor, which is what the robot gets
ACTOR_DECAY = 1.0  # weight decay, which is strong because episodes are few
CRITIC_DECAY = 0.7  # likewise
ACTOR_EVERY = 2  # critic updates
ROUND = 40  # updates that share one set of targets, which stands in for a target network
_DOUBT = 0.03  # label smoothing: the share of the way that a target of success moves toward 0.5
_DRAWS = 2.5  # how often a round draws each transition of its sample, on average


class SmoothRL(ActorCritic):
    """The paper's actor and critic ensemble, with one transition for each chunk."""

    spec: ChunkSpec
    basis: Tensor
    fade: Tensor
    projection: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        spec = ChunkSpec.of(spec)
        super().__init__(spec, config)
        self.replay = Replay(config.replay_size)
        self._buffer = self.replay
        self.normaliser = Normaliser(spec.input_size)
        self.actor = Actor(spec.input_size, config.actor_hidden, *spec.output_shape)
        size = spec.input_size + spec.output_shape[0] * spec.output_shape[1]
        self.critics = Critics(size, config.critic_hidden, config.critics)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        for name in ("basis", "fade", "projection"):
            self.register_buffer(name, torch.tensor(getattr(spec, name)), persistent=False)
        self.to(config.device)
        self._averages: list[Tensor] = list(self.average_actor.parameters())
        self.actor_optimiser = AdamW(self.actor, ACTOR_DECAY)
        self.critic_optimiser = AdamW(self.critics, CRITIC_DECAY)

    def add_episode(self, episode: Episode) -> None:
        config = self.config
        columns = transitions(episode, self.spec, config.discount(), config.reward, self.encoder)
        self.replay.add(columns)
        self._note_limit(episode)

    def replay_size(self) -> int:
        return len(self.replay)

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        steps = transitions(episode, self.spec, 1.0, self.config.reward, self.encoder)
        if not steps:
            return super().predict(episode)
        return self._value(self.critics(self.prepare(steps)["joined"])).mean(dim=0).cpu().numpy()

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
            sample = self.replay.sample(round(ROUND * size / _DRAWS), rng)
            prepared = self.prepare(sample)
            losses = {}
            batches = self._minibatches(prepared, sample["share"], (len(numbers), size), rng)
            for number, batch in zip(numbers, batches, strict=True):
                losses["critic_loss"] = self.update_critics(batch)
                if actor and number % ACTOR_EVERY == 0:
                    losses["actor_loss"] = self.update_actor(batch)
            self.metrics = {name: float(loss) for name, loss in losses.items()}

    @torch.no_grad()
    def prepare(self, episodes: Columns) -> Batch:
        """All that the updates need of these whole episodes, worked out once."""
        batch = self._tensors(episodes)
        inputs = self.normaliser(batch["inputs"])
        carried = self.fade * batch["previous"][:, None]
        u = self.projection @ (batch["executed"] - carried)
        own = batch["own"][..., None]
        human = batch["human"][:, None, None]
        reach = self.projection @ (own * self.basis)
        if not batch["reward"].any():
            # Until something has paid, any slope of the critics is an accident of their start.
            reach = torch.zeros_like(reach)
        prepared = {
            "inputs": inputs,
            "joined": _joined(inputs, u),
            "target": self.targets(batch),
            "previous": batch["previous"][:, None],
            # As run, u is reach @ u + fixed: frames from elsewhere stay, and pass no gradient.
            "reach": reach,
            "fixed": self.projection @ ((1 - own) * (batch["executed"] - carried)),
            "anchor": torch.where(human > 0, u.clamp(-1, 1), 0.0),
            "pull": human * self.config.clone_weight + (1 - human) * self.config.anchor_weight,
        }
        if any(dict(self.config.smoothness).values()):
            prepared["path"] = batch["path"] + functional.pad(carried, (0, 0, LEAD_IN, 0))
        return prepared

    def targets(self, batch: Batch) -> Tensor:
        """(N,): the λ-return, which mixes the next decision's value with what really followed."""
        following = self.normaliser(batch["next_inputs"])
        ahead = self._value(self.critics(_joined(following, self.actor(following)))).mean(dim=0)
        discount = batch["discount"] * (1 - self.lost_at_limit * batch["at_limit"])
        trace = self.config.trace * batch["goes_on"]
        target = batch["reward"] / self.value_scale + discount * (1 - trace) * ahead
        target = carried_back(target, discount * trace)
        if self.config.reward == "success":
            # A critic that is never sure keeps a slope for the actor.
            target = target.lerp(target.new_tensor(0.5), _DOUBT)
        return target

    def update_critics(self, batch: Batch) -> Tensor:
        outputs = self.critics(batch["joined"])
        error = self._error(outputs, batch["target"].expand_as(outputs), squared=0.5)
        return self.critic_optimiser.descend(error.mean(), self.config.critic_lr)

    def update_actor(self, batch: Batch) -> Tensor:
        """Raise the value, and stay near the anchor and the last u."""
        config = self.config
        u = self.actor(batch["inputs"])
        distance = batch["pull"] * (u - batch["anchor"]).square()
        distance += config.steadiness * (u - batch["previous"]).square()
        loss = distance.mean() - self.mean_value(u, batch)
        if "path" in batch:
            loss = loss + self.roughness(u, batch)
        loss = self.actor_optimiser.descend(loss, config.lr)
        self.actor_optimiser.average_into(self._averages, AVERAGE_RATE)
        return loss

    def mean_value(self, u: Tensor, batch: Batch) -> Tensor:
        """The mean Q at u (B, knots, J). The committed rows are inputs, and pass no gradient."""
        as_run = torch.baddbmm(batch["fixed"], batch["reach"], u)
        return self._value(self.critics(_joined(batch["inputs"], as_run))).mean()

    def roughness(self, u: Tensor, batch: Batch) -> Tensor:
        """Squared differences of orders 1 to 3, across the seam and the execution region."""
        path = batch["path"] + functional.pad(self.basis @ u, (0, 0, LEAD_IN, 0))
        weights = self.config.smoothness
        total = path.new_zeros(())
        for order, weight in enumerate((weights.velocity, weights.acceleration, weights.jerk), 1):
            total = total + weight * path[:, LEAD_IN - order :].diff(order, dim=1).square().mean()
        return total

    def head_weights(self) -> dict[str, Array]:
        return as_arrays(self.normaliser.state_dict() | self.average_actor.state_dict())


def _joined(inputs: Tensor, u: Tensor) -> Tensor:
    return torch.cat([inputs, ACTION_GAIN * u.flatten(1)], dim=1)
