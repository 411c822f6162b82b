"""The update, in the order of its equations in docs/method.md."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.learner import ActorCritic, Batch, Counters, as_arrays, carried_back
from smoothrl.algorithms.networks import Actor
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns, draw
from smoothrl.algorithms.residual import choices
from smoothrl.algorithms.residual.clone import Clone
from smoothrl.algorithms.residual.experience import Experience, marked
from smoothrl.algorithms.residual.halves import agreement, halves_of
from smoothrl.algorithms.residual.networks import Critics, Whitening, folded
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.transitions import transitions
from smoothrl.config.schema import TrainConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.spec import HeadSpec

_ROUND = 40  # updates that share one set of targets, which stands in for a target network
_SAMPLE = 8  # batches' worth of transitions that a round draws from
_ACTOR_EVERY = 2  # critic updates
_DELAYED_EVERY = 8  # likewise
_DELAYED_RATE = 2.5  # times the actor's, since it has fewer updates
_DECAY = 0.3
_PREDICTION_WEIGHT = 1.0
_STRIDES = 30  # in a longer episode, the discount and the trace are for this share of it
_DOUBT = 0.01  # a critic that is never sure keeps a slope for the actor
_AT_BOUND = 0.9
_CLONE_EVERY = 10  # episodes of each task
_YOUTH = 50  # episodes, in which distrust of the critics halves, and the average slows by one
_AVERAGE_RATE = 0.03
_SLOWEST_AVERAGE = 6
_WARY_ANCHOR = 10  # times `anchor_weight`
_BLUR = 0.2  # of the bound: the actor follows the critics' slope over this much, and no ripple
_TRUST = 2.0  # the critics' weight in the actor's loss, where they all agree and are old
_DISTRUST = 12.0  # of new critics, since a few episodes let partners agree by chance
_SUCCESS_WEIGHT = 1.0  # of the actor's pull toward what it did in a success
_MISS = 0.45  # in bounds: the spread of the base's misses that the actor learns to undo


class Residual(ActorCritic):
    spec: ResidualSpec
    pace: Tensor  # the power of the discount and of the trace that one stride has
    trust: Tensor  # the critics' mean credit, in the latest round
    _tally: Array
    _newest_version: int  # that an episode has run with
    limits: Tensor
    fine_share: Tensor
    miss_spread: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec := ResidualSpec.of(spec), config)
        self._dims = len(spec.dims)
        self._tasks = max(1, len(spec.reads.tasks))
        self._average_rate = _AVERAGE_RATE
        self.clear_replay()
        size, dims = spec.input_size, self._dims
        self.whitening = Whitening(spec)
        hidden = config.critic_hidden
        self.critics = Critics(size + 2 * dims, hidden, config.critics, size - 2 * dims)
        self.actor = Actor(size, config.actor_hidden, dims)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.delayed_actor = Actor(size + dims, config.actor_hidden, dims)
        self.clone = Clone(spec, config.actor_hidden)
        self.register_buffer("pace", torch.ones(()))
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("limits", torch.tensor(spec.effect_limits), persistent=False)
        self.register_buffer("fine_share", torch.tensor(spec.fine_share), persistent=False)
        spread = torch.tensor(_MISS * spec.undoes_misses, dtype=torch.float32)
        self.register_buffer("miss_spread", spread, persistent=False)
        self.to(config.device)
        self._averages: list[Tensor] = list(self.average_actor.parameters())
        self.critic_optimiser = AdamW(self.critics, _DECAY)
        self.actor_optimiser = AdamW(self.actor, _DECAY)
        self.delayed_optimiser = AdamW(self.delayed_actor, 0.0)
        self.register_load_state_dict_pre_hook(_from_format_2)  # type: ignore[no-untyped-call]

    @property
    def _is_wary(self) -> bool:
        """Speeds add up to states that no recording has, and offline the critics never see any."""
        return self.is_offline and self.spec.has_speeds

    def add_episode(self, episode: Episode) -> None:
        config = self.config
        columns = transitions(episode, self.spec, config.reward, self.encoder)
        is_success = config.reward == "success" and bool(episode.success)
        self.experience.add(columns, is_success, episode.task)
        self._note_limit(episode)
        self._count_choices(episode)
        self._newest_version = max(self._newest_version, episode.version)

    def add_demos(self, episodes: Iterable[Episode]) -> None:
        for episode in episodes:
            columns = transitions(episode, self.spec, "success", self.encoder)
            self.experience.add_demo(columns, bool(episode.success))

    def clear_replay(self) -> None:
        spec = self.spec
        self.experience = Experience(
            self.config.replay_size,
            spec.stride,
            list(spec.reads.tasks),
            actor_imitates=spec.actor_imitates,
        )
        self._buffer = self.experience
        self._tally = choices.empty_tally()
        self._newest_version = 0

    def replay_size(self) -> int:
        return len(self.experience.replay)

    def saved_replay(self) -> dict[str, Any] | None:
        own = {"tally": self._tally, "newest_version": np.array([self._newest_version])}
        return (super().saved_replay() or {}) | own

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        super().load_replay(arrays)
        self._tally = arrays["tally"]
        self._newest_version = int(arrays["newest_version"][0])

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        if not (columns := transitions(episode, self.spec, self.config.reward, self.encoder)):
            return super().predict(episode)
        outputs = self.critics(self._taken(self._tensors(columns)))[0]
        return self._value(outputs).mean(dim=0)[:-1].cpu().numpy()

    def advantages(self, episode: Episode) -> Array:
        """The λ-return less the value, for the strides in which the chunks ran."""
        spec = self.spec
        if not (columns := transitions(episode, spec, self.config.reward, self.encoder)):
            return super().advantages(episode)
        frames = columns["frame"]
        kept = (frames % spec.stride == spec.budget % spec.stride) | (columns["strides"] == 0)
        rows = {name: column[kept] for name, column in marked(columns, is_demo=False).items()}
        prepared = self.prepare(self._tensors(rows), np.random.default_rng(0))
        gains = (prepared["targets"].mean(dim=1) - prepared["value"]).cpu().numpy()
        return np.asarray(np.interp(frames[:-1], frames[kept], gains), np.float32)

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        config = self.config
        if not self.replay_size():
            raise InputError("the warm-up had no frame to learn from; let its episodes last longer")
        age = counters.episodes - config.warmup_episodes
        if not age:
            self.settle(rng)
            return 0
        if age % (_CLONE_EVERY * self._tasks) == 0:
            self.fit_clone(rng)
        self._average_rate = _AVERAGE_RATE / min(1 + age / _YOUTH / self._tasks, _SLOWEST_AVERAGE)
        count = config.updates_after(self.experience.replay.newest_size, self._tasks)
        return self.learn(range(counters.updates, counters.updates + count), rng, actor=True)

    def settle(self, rng: np.random.Generator) -> int:
        """The critics wait for the robot, since demonstrations alone show them no failure."""
        count = self.fit_clone(rng)
        if self.replay_size():
            self.fit_scales()
            updates = range(self.config.critic_warmup_updates)
            count += self.learn(updates, rng, actor=False)
            if self.actor_optimiser.steps:  # it learned from other features
                self._average_rate = _AVERAGE_RATE
                count += self.learn(updates, rng, actor=True)
        return count

    def fit_clone(self, rng: np.random.Generator) -> int:
        if not (self.spec.may_clone and (examples := self.experience.examples())):
            return 0
        tensors = self._tensors(examples)
        perceived = tensors["inputs"][:, : self.spec.perceived_size]
        return self.clone.fit(perceived, tensors["command"], examples["odds"].astype(float), rng)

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
        is_served = actor and not self.spec.visual_size  # no server takes a head that sees
        for first in range(0, len(updates), _ROUND):
            numbers, losses = updates[first : first + _ROUND], {}
            size = _SAMPLE * config.batch_size
            sample, starts = self.experience.sample(size, rng)
            if not (sample["share"] * sample["counts"]).any():
                continue
            prepared = self.prepare(self._tensors(sample), rng)
            batches = self._dealt(prepared, sample, len(numbers), rng)
            for number, batch in zip(numbers, batches, strict=True):
                losses["critic_loss"] = self.update_critics(batch)
                if actor and number % _ACTOR_EVERY == 0:
                    losses["actor_loss"] = self.update_actor(batch)
                if is_served and number % _DELAYED_EVERY == 0 and len(starts["inputs"]):
                    picked = rng.integers(len(starts["inputs"]), size=config.batch_size)
                    self.update_delayed_actor({k: v[picked] for k, v in starts.items()})
            count += len(numbers)
            own = sample["is_demo"] == 0
            self._measure(losses, {k: prepared[k][own] for k in ("u", "value", "credit")})
        return count

    @torch.no_grad()
    def prepare(self, sample: Batch, rng: np.random.Generator) -> Batch:
        """All that the updates need of a sample, worked out once. Each has a row a transition."""
        config, whitening, dims = self.config, self.whitening, self._dims
        sample = self._with_misses(sample, rng)
        inputs, plan = whitening(sample["inputs"]), sample["inputs"][:, -dims:]
        features, human = inputs @ whitening.for_actor, sample["human"][:, None]
        repeating = sample["is_exemplary"][:, None] * _SUCCESS_WEIGHT / self.fine_share**2
        copying = human * config.clone_weight + repeating
        anchoring = config.anchor_weight / self.fine_share**2
        pull = copying + (1 - human) * anchoring * (_WARY_ANCHOR if self._is_wary else 1)
        state = features[:, : -2 * dims]
        change = (state.roll(-1, dims=0) - state) * (sample["strides"] > 0)[:, None]
        blur = torch.from_numpy(rng.standard_normal(plan.shape, np.float32)).to(plan.device)
        prepared = {
            "features": features,
            "planned": inputs @ whitening.for_critics[:-dims],
            "taken": self._taken(sample),
            "change": change / (change.square().mean(dim=0).sqrt() + 0.05),
            "least": self.limits[0] - plan,
            "greatest": self.limits[1] - plan,
            "pull": pull,
            "anchor": copying / (pull + 1e-9) * sample["action"].clamp(-1, 1),
            "u": self.actor(features),
            "blur": _BLUR * self.fine_share * blur,
        }
        with torch.enable_grad():
            u = prepared["u"].repeat(config.critics, 1, 1).requires_grad_()
            outputs = self.judge(prepared, u)
            (slopes,) = torch.autograd.grad(outputs.sum(), u)
        # Until something has paid, any slope of the critics is an accident of their start.
        earned = self._standing() * sample["reward"].any()
        prepared["credit"] = earned * agreement(slopes * self.fine_share) * sample["own"]
        # Each critic bootstraps from itself, or partners would share their errors.
        values = self._value(outputs)
        prepared["targets"] = torch.stack([self.targets(sample, value) for value in values], dim=1)
        prepared["value"] = values.mean(dim=0)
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
        discount = config.discount() ** (self.pace * sample["strides"])
        trace = config.trace**self.pace
        step = discount * (sample["reward"] / self.value_scale + (1 - trace) * value.roll(-1))
        target = carried_back(torch.where(goes_on, step, value), discount * trace * goes_on)
        return target.lerp(target.new_tensor(0.5), _DOUBT * is_success)

    def update_critics(self, batch: Batch) -> Tensor:
        """Fit the target. Predicting the state's change too teaches them what an action does."""
        outputs, change = self.critics(batch["taken"])
        error = self._error(outputs, batch["targets"].diagonal(dim1=0, dim2=2).T)
        surprise = functional.smooth_l1_loss(change, batch["change"], reduction="none").sum(dim=-1)
        loss = error + _PREDICTION_WEIGHT * surprise / max(1, change.shape[-1])
        return self.critic_optimiser.descend(loss.mean(), self.config.critic_lr)

    def update_actor(self, batch: Batch) -> Tensor:
        """Raise the value where the critics agree, and stay near zero or what a person did."""
        u = self.actor(batch["features"])
        tried = u + batch["blur"]
        value = self.judge(batch, tried)
        if self._is_wary:  # all the critics judge the first one's part of the batch
            first = {name: batch[name][0] for name in ("least", "greatest", "planned")}
            variance = self.judge(first, tried[0]).var(dim=0, correction=0)
            value = value - (variance + 1e-4).sqrt().mean()
        age = self.experience.replay.episodes / (_YOUTH * self._tasks)
        gain = _TRUST / (1 + _DISTRUST * 0.5**age) * batch["credit"] * value
        distance = (batch["pull"] * (u - batch["anchor"]).square()).sum(dim=-1)
        loss = self.actor_optimiser.descend((distance - gain).mean(), self.config.lr)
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
        weights = as_arrays(
            {"mean": whitening.mean, "scale": whitening.scale, "trust": self.trust[None]}
            | folded(self.average_actor, "layers", whitening.for_actor)
            | folded(self.delayed_actor, "delayed", whitening.for_actor)
            | self.critics.tensors(whitening.for_critics)
            | (self.clone.tensors() if self.clone.is_fitted else {})
        )
        return weights | {"tally": self._tally}

    def _count_choices(self, episode: Episode) -> None:
        is_steered = any(frame.controller == "human" for frame in episode.frames)
        if is_steered or episode.ending not in TRIAL_ENDINGS:
            return
        chosen, score = dict(episode.choices), float(bool(episode.success))
        if self.config.reward == "env":
            score = sum(frame.reward for frame in episode.frames)
            # A return varies so much with the start that it judges worse than the critics do.
            chosen.pop("actor", None)
        if episode.version < self._newest_version:
            chosen.pop("actor", None)  # after a rollback, it is not today's actor that ran
        self._tally = choices.tallied(self._tally, chosen, score)

    def _standing(self) -> float:
        """From 1 down to 0, as episodes with the actor turn out worse than those without it.

        Partners among the critics can agree on a slope that is no cause, and only trials show that.
        """
        return min(1, 2 * choices.chance_of_gain(self._tally, "actor")) ** 2

    def _with_misses(self, sample: Batch, rng: np.random.Generator) -> Batch:
        """Read each success as the correction of a reference that was only near it."""
        noise = torch.from_numpy(rng.standard_normal(sample["ran"].shape, np.float32))
        miss = noise.to(self.miss_spread) * self.miss_spread * sample["is_exemplary"][:, None]
        inputs = sample["inputs"].clone()
        inputs[:, -self._dims :] -= miss
        return sample | {
            "inputs": inputs,
            "ran": sample["ran"] - miss,
            "action": sample["action"] + miss,
        }

    def _taken(self, sample: Batch) -> Tensor:
        """The critics' features of what really ran."""
        as_run = self.whitening(torch.cat([sample["inputs"][:, : -self._dims], sample["ran"]], 1))
        return torch.cat([as_run, sample["action"]], dim=1) @ self.whitening.for_critics

    def _dealt(
        self, prepared: Batch, sample: Columns, count: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """So many batches (members, B), in which each critic has rows of its own half."""
        config = self.config
        odds = sample["share"] * sample["counts"]
        shape = (count, -(-config.batch_size // config.critics))
        draws = [
            draw(odds * half if odds[half].any() else odds, shape, rng)
            for half in halves_of(sample["episode"], config.critics)
        ]
        rows = np.stack(draws, axis=1)
        drawn = {name: column[rows] for name, column in prepared.items()}
        return ({name: column[i] for name, column in drawn.items()} for i in range(count))

    def _measure(self, losses: Batch, own: Batch) -> None:
        """`own` is of the robot's episodes in the sample."""
        self.trust.copy_(own["credit"].mean())
        figures = {
            "value": own["value"].mean() * self.value_scale,
            "trust": self.trust,
            "correction": own["u"].abs().mean(),
            "at_bound": (own["u"].abs() > _AT_BOUND).any(dim=1).float().mean(),
        }
        self.metrics = {name: float(figure) for name, figure in (losses | figures).items()}


def _from_format_2(learner: Residual, state: dict[str, Tensor], *_: object) -> None:
    """A checkpoint of that format has no clone, so one is fitted when it is next due."""
    if "trust" not in state:
        new = learner.state_dict()
        state.update({key: new[key] for key in new if key == "trust" or key.startswith("clone.")})
