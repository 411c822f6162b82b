"""The update, in the order of its equations in docs/method.md."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.learner import ActorCritic, Batch, Counters, as_arrays, carried_back
from smoothrl.algorithms.networks import Actor
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns
from smoothrl.algorithms.residual.experience import Experience, marked
from smoothrl.algorithms.residual.networks import Critics, Whitening, folded
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.transitions import transitions
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Episode
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.core.spec import HeadSpec

_ROUND = 40  # updates that share one set of targets, which stands in for a target network
_SAMPLE = 8  # batches' worth of transitions that a round draws from
_ACTOR_EVERY, _DELAYED_EVERY = 2, 8  # critic updates
_DELAYED_RATE = 2.5  # times the actor's, since it has fewer updates
_ACTOR_DECAY, _CRITIC_DECAY = 0.3, 0.3
_PREDICTION_WEIGHT = 1.0
_DEMO_WEIGHT, _DEMO_SPREAD = 1.0, 0.45  # the pull toward one, and its references' miss in bounds
_STRIDES = 30  # in a longer episode, the discount and the trace are for this share of it
_DOUBT = 0.01  # a critic that is never sure keeps a slope for the actor
_AT_BOUND = 0.9
_YOUTH = 50  # episodes, in which the distrust of the critics halves, and the average slows by one
_DISTRUST, _AVERAGE_RATE, _SLOWEST_AVERAGE = 10.0, 0.03, 6
_WARY_ANCHOR = 10  # times `anchor_weight`
_BLUR = 0.2  # of the bound: the actor follows the critics' slope over this much, and no ripple


class Residual(ActorCritic):
    spec: ResidualSpec
    pace: Tensor  # the power of the discount and of the trace that one stride has
    limits: Tensor
    demo_spread: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec := ResidualSpec.of(spec), config)
        self._dims = len(spec.dims)
        tasks = list(spec.reads.tasks)
        self.experience = self._buffer = Experience(config.replay_size, spec.stride, tasks)
        self._youth = _YOUTH * max(1, len(tasks))
        self._trust = 1.0  # the weight of the critics in the actor's loss
        self._average_rate = _AVERAGE_RATE
        size, dims = spec.input_size, self._dims
        self.whitening = Whitening(spec)
        hidden = config.critic_hidden
        self.critics = Critics(size + 2 * dims, hidden, config.critics, size - 2 * dims)
        self.actor = Actor(size, config.actor_hidden, dims)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.delayed_actor = Actor(size + dims, config.actor_hidden, dims)
        self.register_buffer("pace", torch.ones(()))
        self.register_buffer("limits", torch.tensor(spec.effect_limits), persistent=False)
        # A head that learns to undo misses of a speed works against the base's own acceleration.
        # One that has only a token of what the base sees would overrule it with a worse guess.
        is_missed = ~spec.integrates & (not spec.token_size)
        spread = torch.tensor(_DEMO_SPREAD * is_missed, dtype=torch.float32)
        self.register_buffer("demo_spread", spread, persistent=False)
        self.to(config.device)
        self._averages: list[Tensor] = list(self.average_actor.parameters())
        self.critic_optimiser = AdamW(self.critics, _CRITIC_DECAY)
        self.actor_optimiser = AdamW(self.actor, _ACTOR_DECAY)
        self.delayed_optimiser = AdamW(self.delayed_actor, 0.0)

    @property
    def _is_wary(self) -> bool:
        """Speeds add up to states that no recording has, and offline the critics never see any."""
        return self.is_offline and self.spec.has_speeds

    def add_episode(self, episode: Episode) -> None:
        config = self.config
        columns = transitions(episode, self.spec, config.reward, self.encoder, config.skip_outliers)
        is_success = config.reward == "success" and bool(episode.success)
        self.experience.add(columns, episode.robot, is_success, episode.task)
        self._note_limit(episode)

    def add_demos(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            columns = transitions(episode, self.spec, "success", self.encoder)
            self.experience.add_demo(columns, bool(episode.success))

    def replay_size(self) -> int:
        return len(self.experience.replay)

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        if not (columns := transitions(episode, self.spec, self.config.reward, self.encoder)):
            return super().predict(episode)
        steps, whitening = self._tensors(columns), self.whitening
        as_run = whitening(torch.cat([steps["inputs"][:, : -self._dims], steps["ran"]], dim=1))
        outputs = self.critics(torch.cat([as_run, steps["action"]], dim=1) @ whitening.for_critics)
        return self._value(outputs[0]).mean(dim=0)[:-1].cpu().numpy()

    def advantages(self, episode: Episode) -> Array:
        """The λ-return less the value, for the strides in which the chunks ran."""
        spec = self.spec
        if not (columns := transitions(episode, spec, self.config.reward, self.encoder)):
            return super().advantages(episode)
        frames = columns["frame"]
        kept = (frames % spec.stride == spec.budget % spec.stride) | (columns["strides"] == 0)
        rows = {name: column[kept] for name, column in marked(columns, False, False).items()}
        prepared = self.prepare(self._tensors(rows), np.random.default_rng(0))
        gains = (prepared["target"] - prepared["value"]).cpu().numpy()
        return np.asarray(np.interp(frames[:-1], frames[kept], gains), np.float32)

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        config = self.config
        if not self.replay_size():
            raise InputError("the warm-up had no frame to learn from; let its episodes last longer")
        if counters.episodes == config.warmup_episodes:
            self.fit_scales()
            self.learn(range(config.critic_warmup_updates), rng, actor=False)
            return 0
        age = (counters.episodes - config.warmup_episodes) / self._youth
        self._trust = 1 / (1 + _DISTRUST * 0.5**age)
        self._average_rate = _AVERAGE_RATE / min(1 + age, _SLOWEST_AVERAGE)
        count = config.updates_after(self.experience.replay.newest_size, len(self.spec.reads.tasks))
        return self.learn(range(counters.updates, counters.updates + count), rng, actor=True)

    def fit_scales(self) -> None:
        seen = self._tensors(self.experience.everything())
        self.whitening.fit(seen["inputs"])
        own = seen["is_demo"] == 0
        strides = own.sum() / (seen["strides"][own] == 0).sum() / self.spec.stride  # an episode's
        self.pace.copy_((_STRIDES / strides).clamp(max=1))
        if self.config.reward == "env":
            # About the size of a return, so that values are of order 1 as they are for success.
            lasting = strides.minimum(1 / (1.001 - self.config.discount() ** self.pace))
            size = seen["reward"].square().mean().sqrt() * lasting
            self.value_scale.copy_(torch.where(size > 0, size, 1.0))

    def learn(self, updates: range, rng: np.random.Generator, actor: bool) -> int:
        """These updates of the critics, by their numbers. Returns how many there were."""
        config, count = self.config, 0
        shape = (config.critics, -(-config.batch_size // config.critics))  # each is dealt its own
        for first in range(0, len(updates), _ROUND):
            numbers, losses = updates[first : first + _ROUND], {}
            sample, starts = self.experience.sample(
                _SAMPLE * config.batch_size, rng, config.sampling
            )
            if not (odds := sample["share"] * sample["counts"]).any():
                continue
            prepared = self.prepare(self._tensors(sample), rng)
            batches = self._minibatches(prepared, odds, (len(numbers), *shape), rng)
            for number, batch in zip(numbers, batches, strict=True):
                losses["critic_loss"] = self.update_critics(batch)
                if actor and number % _ACTOR_EVERY == 0:
                    losses["actor_loss"] = self.update_actor(batch)
                if actor and number % _DELAYED_EVERY == 0 and len(starts["inputs"]):
                    picked = rng.integers(len(starts["inputs"]), size=config.batch_size)
                    self.update_delayed_actor({k: v[picked] for k, v in starts.items()})
            count += len(numbers)
            self._measure(losses, {k: prepared[k][sample["is_demo"] == 0] for k in ("u", "value")})
        return count

    @torch.no_grad()
    def prepare(self, sample: Batch, rng: np.random.Generator) -> Batch:
        """All that the updates need of a sample, worked out once."""
        config, whitening, dims = self.config, self.whitening, self._dims
        context, plan = sample["inputs"][:, :-dims], sample["inputs"][:, -dims:]
        miss, blur = torch.from_numpy(rng.standard_normal((2, *plan.shape), "f")).to(plan.device)
        # A demonstration has no base. It is read as the correction of a reference that was near.
        miss = miss * self.demo_spread * sample["is_demo"][:, None]
        plan, ran, action = plan - miss, sample["ran"] - miss, sample["action"] + miss
        inputs, as_run = (whitening(torch.cat([context, effect], dim=1)) for effect in (plan, ran))
        features, human = inputs @ whitening.for_actor, sample["human"][:, None]
        copying = human * config.clone_weight + sample["is_exemplary"][:, None] * _DEMO_WEIGHT
        pull = copying + (1 - human) * config.anchor_weight * (_WARY_ANCHOR if self._is_wary else 1)
        state = features[:, : -2 * dims]
        change = (state.roll(-1, dims=0) - state) * (sample["strides"] > 0)[:, None]
        prepared = {
            "features": features,
            "planned": inputs @ whitening.for_critics[:-dims],
            "taken": torch.cat([as_run, action], dim=1) @ whitening.for_critics,
            "change": change / (change.square().mean(dim=0).sqrt() + 0.05),
            "least": self.limits[0] - plan,
            "greatest": self.limits[1] - plan,
            # Until something has paid, any slope of the critics is an accident of their start.
            "credit": sample["own"] * sample["reward"].any(),
            "pull": pull,
            "anchor": copying / (pull + 1e-9) * action.clamp(-1, 1),
            "u": self.actor(features),
            "blur": _BLUR * blur,
        }
        value = self._value(self.judge(prepared, prepared["u"])).mean(dim=0)
        prepared |= {"value": value, "target": (target := self.targets(sample, value))}
        if config.sampling == "priority":
            prepared["error"] = self._value(self.critics(prepared["taken"])[0]).mean(dim=0) - target
        return prepared

    def judge(self, batch: Batch, u: Tensor) -> Tensor:
        """(members, B): the critics' outputs for the planned references with this correction."""
        u = u.clamp(batch["least"], batch["greatest"])
        corrected = batch["planned"] + u @ self.whitening.for_critics[-self._dims :]
        return self.critics.forward(corrected)[0]

    def targets(self, sample: Batch, value: Tensor) -> Tensor:
        """(N,): the λ-return, which mixes the next row's value with what really followed."""
        config, goes_on = self.config, sample["strides"] > 0
        is_success = config.reward == "success"
        lost = sample["at_limit"] * self.lost_at_limit
        value = torch.where(goes_on, value, value * sample["is_open"] * (1 - lost))
        discount, trace = (
            config.discount() ** (self.pace * sample["strides"]),
            config.trace**self.pace,
        )
        step = discount * (sample["reward"] / self.value_scale + (1 - trace) * value.roll(-1))
        target = carried_back(torch.where(goes_on, step, value), discount * trace * goes_on)
        return target.lerp(target.new_tensor(0.5), _DOUBT * is_success)

    def update_critics(self, batch: Batch) -> Tensor:
        """Fit the target. Predicting the state's change too teaches them what an action does."""
        outputs, change = self.critics(batch["taken"])
        error = self._error(outputs, batch["target"])
        surprise = functional.smooth_l1_loss(change, batch["change"], reduction="none").sum(dim=-1)
        loss = batch["weight"] * (error + _PREDICTION_WEIGHT * surprise / max(1, change.shape[-1]))
        return self.critic_optimiser.descend(loss.mean(), self.config.critic_lr)

    def update_actor(self, batch: Batch) -> Tensor:
        """Raise the value, and stay near no correction, or near what a person did."""
        u = self.actor(batch["features"])
        value = self.judge(batch, tried := u + batch["blur"])
        if self._is_wary:  # all the critics judge the first one's part of the batch
            first = {name: batch[name][0] for name in ("least", "greatest", "planned")}
            value = (
                value - (self.judge(first, tried[0]).var(dim=0, correction=0) + 1e-4).sqrt().mean()
            )
        value = self._trust * batch["credit"] * value
        distance = (batch["pull"] * (u - batch["anchor"]).square()).sum(dim=-1)
        loss = self.actor_optimiser.descend((distance - value).mean(), self.config.lr)
        self.actor_optimiser.average_into(self._averages, self._average_rate)
        return loss

    def update_delayed_actor(self, starts: Columns) -> None:
        """A server's actor imitates the robot's, from the observation of a budget earlier."""
        batch, whitening, dims = self._tensors(starts), self.whitening, self._dims
        with torch.no_grad():
            wanted = self.average_actor(whitening(batch["inputs"]) @ whitening.for_actor)
            earlier = whitening(batch["delayed"][:, :-dims]) @ whitening.for_actor
            mean, scale = whitening.mean[-dims:], whitening.scale[-dims:]
            pending = (batch["delayed"][:, -dims:] - mean) / scale
        loss = functional.mse_loss(self.delayed_actor(torch.cat([earlier, pending], dim=1)), wanted)
        self.delayed_optimiser.descend(loss, _DELAYED_RATE * self.config.lr)

    @torch.no_grad()
    def head_weights(self) -> dict[str, Array]:
        whitening = self.whitening
        return as_arrays(
            {"mean": whitening.mean, "scale": whitening.scale}
            | folded(self.average_actor, "layers", whitening.for_actor)
            | folded(self.delayed_actor, "delayed", whitening.for_actor)
            | self.critics.tensors(whitening.for_critics)
        )

    def _measure(self, losses: Batch, own: Batch) -> None:
        """`own` is of the robot's episodes in the sample."""
        figures = {
            "value": own["value"].mean() * self.value_scale,
            "correction": own["u"].abs().mean(),
            "at_bound": (own["u"].abs() > _AT_BOUND).any(dim=1).float().mean(),
        }
        self.metrics = {name: float(figure) for name, figure in (losses | figures).items()}
