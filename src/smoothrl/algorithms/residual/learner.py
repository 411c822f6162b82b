"""The update, in the order of its equations in docs/method.md."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smoothrl.algorithms.learner import ActorCritic, Batch, Counters, as_arrays, carried_back
from smoothrl.algorithms.networks import Actor
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns
from smoothrl.algorithms.residual import choices
from smoothrl.algorithms.residual.anchors import anchors, with_misses
from smoothrl.algorithms.residual.clone import Clone
from smoothrl.algorithms.residual.clone_schedule import CloneSchedule
from smoothrl.algorithms.residual.evidence import Evidence
from smoothrl.algorithms.residual.experience import Experience, marked
from smoothrl.algorithms.residual.halves import agreement, dealt_rows, halves_of
from smoothrl.algorithms.residual.networks import Critics, Whitening, folded
from smoothrl.algorithms.residual.priors import prior_for
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.transitions import transitions
from smoothrl.algorithms.residual.tuning import Tuning
from smoothrl.config.schema import TrainConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec
from smoothrl.records.takeovers import takeovers_in

_ROUND = 40  # updates that share one set of targets, which stands in for a target network
_SAMPLE_BATCHES = 8  # batches' worth of transitions that a round draws from
_ACTOR_EVERY = 2  # critic updates, as in TD3, so that the critics stay ahead
_DELAYED_EVERY = 8  # critic updates, since it only imitates the actor
_DELAYED_RATE = 2.5  # times the actor's learning rate, since it has fewer updates
_WEIGHT_DECAY = 0.3  # a few hundred outcomes are soon learned by heart
_STRIDES = 30  # in a longer episode, the discount and the trace are for this share of it
_LABEL_SMOOTHING = 0.01  # a critic that is never sure keeps a slope for the actor
_AT_BOUND = 0.9  # of the bound, from which a correction is reported as being at it
_DISTRUST_HALF_LIFE = 50  # episodes of each task, in which `Tuning.distrust` halves
_AVERAGE_RATE = 0.03  # at which the published actor follows the trained one, at first
_AVERAGE_SLOWING = 50  # episodes of each task, in which that time grows by its first length
_SLOWEST_AVERAGE = 6  # times that length
_OFFLINE_ANCHOR = 10  # times `anchor_weight`, where no episode can correct the critics
# Of the trust. Critics that see less than the base does take its choices for causes.
_TRUST_BESIDE_PICTURES = 0.25


class Residual(ActorCritic):
    """An ensemble of critics, an actor that follows them where they agree, and a clone."""

    tuning = Tuning()
    spec: ResidualSpec
    pace: Tensor  # the power of the discount and of the trace that one stride has
    trust: Tensor  # the critics' mean credit, in the latest round
    limits: Tensor
    fine_share: Tensor
    miss_spread: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        spec = ResidualSpec.of(spec)
        super().__init__(spec, config)
        self._dims = len(spec.dims)
        self._tasks = max(1, len(spec.reads.tasks))
        self._average_rate = _AVERAGE_RATE
        self.clear_replay()
        size = spec.input_size
        dims = self._dims
        self.whitening = Whitening(spec, self.tuning.whitens)
        hidden = config.critic_hidden
        self.critics = Critics(size + 2 * dims, hidden, config.critics, size - 2 * dims)
        self.actor = Actor(size, config.actor_hidden, dims)
        self.average_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.delayed_actor = Actor(size + dims, config.actor_hidden, dims)
        self.clone = Clone(spec, self.tuning)
        self.register_buffer("pace", torch.ones(()))
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("limits", torch.tensor(spec.effect_limits), persistent=False)
        self.register_buffer("fine_share", torch.tensor(spec.fine_share), persistent=False)
        spread = torch.tensor(self.tuning.miss * spec.undoes_misses, dtype=torch.float32)
        self.register_buffer("miss_spread", spread, persistent=False)
        self.to(config.device)
        self._averages: list[Tensor] = list(self.average_actor.parameters())
        self.critic_optimiser = AdamW(self.critics, _WEIGHT_DECAY)
        self.actor_optimiser = AdamW(self.actor, _WEIGHT_DECAY)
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
        shown = takeovers_in(episode, self.spec.space, self.spec.control_hz).shown
        self.experience.add_takeovers(columns, shown)
        self._note_limit(episode)
        self._clone_schedule.note_episode()
        self.evidence.add(episode, by_success=config.reward == "success")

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
        self.evidence = Evidence()
        self._clone_schedule = CloneSchedule(self._tasks)

    def replay_size(self) -> int:
        return len(self.experience.replay)

    def saved_replay(self) -> dict[str, Any] | None:
        return (super().saved_replay() or {}) | self.evidence.arrays()

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        super().load_replay(arrays)
        self.evidence.restore(arrays)

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        columns = transitions(episode, self.spec, self.config.reward, self.encoder)
        if not columns:
            return super().predict(episode)
        outputs = self.critics(self._taken(self._tensors(columns)))[0]
        return self._value(outputs).mean(dim=0)[:-1].cpu().numpy()

    def advantages(self, episode: Episode) -> Array:
        """The λ-return less the value, for the strides in which the chunks ran."""
        spec = self.spec
        columns = transitions(episode, spec, self.config.reward, self.encoder)
        if not columns:
            return super().advantages(episode)
        frames = columns["frame"]
        kept = (frames % spec.stride == spec.budget % spec.stride) | (columns["strides"] == 0)
        rows = {name: column[kept] for name, column in marked(columns, is_demo=False).items()}
        prepared = self.prepare(self._tensors(rows), np.random.default_rng(0))
        gains = (prepared["targets"].mean(dim=1) - prepared["value"]).cpu().numpy()
        return np.asarray(np.interp(frames[:-1], frames[kept], gains), np.float32)

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        """Learn after an episode. Returns the updates, without those that end the warm-up."""
        config = self.config
        if not self.replay_size():
            raise InputError("the warm-up had no frame to learn from; let its episodes last longer")
        age = counters.episodes - config.warmup_episodes
        if age == 0:  # the warm-up has just ended
            self.settle(rng)
            return 0
        self._clone_schedule.reach(age)
        if self._clone_schedule.is_due:
            self.fit_clone(rng)
        slowness = min(1 + age / _AVERAGE_SLOWING / self._tasks, _SLOWEST_AVERAGE)
        self._average_rate = _AVERAGE_RATE / slowness
        count = config.updates_after(self.experience.replay.newest_size, self._tasks)
        return self.learn(range(counters.updates, counters.updates + count), rng, actor=True)

    def skip_update(self, counters: Counters) -> bool:
        self._clone_schedule.reach(counters.episodes - self.config.warmup_episodes)
        return True

    def settle(self, rng: np.random.Generator) -> int:
        """Fit the clone, the scales and the critics to features that are new.

        The critics wait for the robot, since demonstrations alone show them no failure.
        """
        count = self.fit_clone(rng)
        if self.replay_size():
            self.fit_scales()
            updates = range(self.config.critic_warmup_updates)
            count += self.learn(updates, rng, actor=False)
            if self.actor_optimiser.has_stepped:  # it learned from other features
                self._average_rate = _AVERAGE_RATE
                count += self.learn(updates, rng, actor=True)
        return count

    def fit_clone(self, rng: np.random.Generator) -> int:
        spec = self.spec
        self._clone_schedule.note_fit()
        examples = self.experience.examples(spec.perceived_size) if spec.may_clone else None
        return self.clone.fit(examples, rng) if examples else 0

    def fit_scales(self) -> None:
        seen = self._tensors(self.experience.everything())
        self.whitening.fit(seen["inputs"])
        own = seen["is_demo"] == 0
        episodes = (seen["strides"][own] == 0).sum()
        strides = own.sum() / episodes / self.spec.stride  # of a mean episode
        self.pace.copy_((_STRIDES / strides).clamp(max=1))
        if self.config.reward == "env":
            # About the size of a return, so that values are of order 1 as they are for success.
            lasting = strides.minimum(1 / (1.001 - self.config.discount() ** self.pace))
            size = seen["reward"].square().mean().sqrt() * lasting
            self.value_scale.copy_(torch.where(size > 0, size, 1.0))

    def learn(self, updates: range, rng: np.random.Generator, actor: bool) -> int:
        """These updates of the critics, by their numbers. Returns how many there were."""
        count = 0
        for first in range(0, len(updates), _ROUND):
            count += self._learn_round(updates[first : first + _ROUND], rng, actor)
        return count

    def _learn_round(self, numbers: range, rng: np.random.Generator, actor: bool) -> int:
        batch_size = self.config.batch_size
        sample, starts = self.experience.sample(_SAMPLE_BATCHES * batch_size, rng)
        if not (sample["share"] * sample["counts"]).any():
            return 0
        prepared = self.prepare(self._tensors(sample), rng)
        may_be_served = actor and len(starts["inputs"]) > 0
        losses = {}
        batches = self._dealt(prepared, sample, len(numbers), rng)
        for number, batch in zip(numbers, batches, strict=True):
            losses["critic_loss"] = self.update_critics(batch)
            if actor and number % _ACTOR_EVERY == 0:
                losses["actor_loss"] = self.update_actor(batch)
            if may_be_served and number % _DELAYED_EVERY == 0:
                picked = rng.integers(len(starts["inputs"]), size=batch_size)
                self.update_delayed_actor({name: rows[picked] for name, rows in starts.items()})
        is_own = sample["is_demo"] == 0
        self._measure(losses, {name: prepared[name][is_own] for name in ("u", "value", "credit")})
        return len(numbers)

    @torch.no_grad()
    def prepare(self, sample: Batch, rng: np.random.Generator) -> Batch:
        """All that the updates need of a sample, worked out once. Each has a row a transition."""
        whitening = self.whitening
        dims = self._dims
        sample = with_misses(sample, self.miss_spread, rng)
        zero_weight = self.config.anchor_weight * (_OFFLINE_ANCHOR if self._is_wary else 1)
        inputs = whitening(sample["inputs"])
        plan = sample["inputs"][:, -dims:]
        features = inputs @ whitening.for_actor
        prepared = {
            "features": features,
            "planned": inputs @ whitening.for_critics[:-dims],
            "taken": self._taken(sample),
            "change": _change_of(features[:, : -2 * dims], sample["strides"]),
            "least": self.limits[0] - plan,
            "greatest": self.limits[1] - plan,
            "u": self.actor(features),
            **anchors(sample, self.fine_share, self.config.clone_weight, zero_weight),
        }
        with torch.enable_grad():
            u = prepared["u"].repeat(self.config.critics, 1, 1).requires_grad_()
            outputs = self.judge(prepared, u)
            (slopes,) = torch.autograd.grad(outputs.sum(), u)
        # Until something has paid, any slope of the critics is an accident of their start.
        standing = self.standing() if sample["reward"].any() else 0.0
        prepared["credit"] = standing * self.agreement(slopes) * sample["own"]
        # Each critic bootstraps from itself, or partners would share their errors.
        values = self._value(outputs)
        prepared["targets"] = torch.stack([self.targets(sample, value) for value in values], dim=1)
        prepared["value"] = values.mean(dim=0)
        return prepared

    def agreement(self, slopes: Tensor) -> Tensor:
        """(members, N, J) to (N,): the share of the critics' slope that partners both find."""
        return agreement(slopes * self.fine_share)

    def lessons(self, episodes: Array) -> Mask:
        """(members, N): the rows that each critic learns from, by the rows' episodes."""
        if self.spec.sees_what_base_does:  # the cause is in sight, and every success is needed
            return np.ones((self.config.critics, len(episodes)), bool)
        return halves_of(episodes, self.config.critics)

    def standing(self) -> float:
        """From 0 to 1: what the actor's own episodes say of following the critics."""
        # Offline, the actor that ran was another. And one that has to find the gain itself may
        # start slowly, and would be stopped for good.
        if self.is_offline or not self.spec.leans_on_clone:
            return 1.0
        return self.evidence.standing(self._tasks)

    def judge(self, batch: Batch, u: Tensor) -> Tensor:
        """(members, B): the critics' outputs for the planned references with this correction."""
        u = u.clamp(batch["least"], batch["greatest"])
        corrected = batch["planned"] + u @ self.whitening.for_critics[-self._dims :]
        return self.critics.forward(corrected)[0]

    def targets(self, sample: Batch, value: Tensor) -> Tensor:
        """(N,): the λ-return, which mixes the next row's value with what really followed."""
        config = self.config
        goes_on = sample["strides"] > 0
        is_success = config.reward == "success"
        lost = sample["at_limit"] * self.lost_at_limit
        value = torch.where(goes_on, value, value * sample["is_open"] * (1 - lost))
        discount = config.discount() ** (self.pace * sample["strides"])
        trace = config.trace**self.pace
        next_value = value.roll(-1)
        step = discount * (sample["reward"] / self.value_scale + (1 - trace) * next_value)
        target = carried_back(torch.where(goes_on, step, value), discount * trace * goes_on)
        return target.lerp(target.new_tensor(0.5), _LABEL_SMOOTHING if is_success else 0.0)

    def update_critics(self, batch: Batch) -> Tensor:
        """Fit the target. Predicting the state's change too teaches them what an action does."""
        outputs, change = self.critics(batch["taken"])
        own_targets = batch["targets"].diagonal(dim1=0, dim2=2).T  # each member's, for its rows
        error = self._error(outputs, own_targets)
        surprise = functional.smooth_l1_loss(change, batch["change"], reduction="none").sum(dim=-1)
        loss = error + self.tuning.prediction_weight * surprise / max(1, change.shape[-1])
        return self.critic_optimiser.descend(loss.mean(), self.config.critic_lr)

    def update_actor(self, batch: Batch) -> Tensor:
        """Raise the value where the critics agree, and stay near zero or what a person did."""
        u = self.actor(batch["features"])
        value = self.judge(batch, u)
        if self._is_wary:  # all the critics judge the first one's part of the batch
            first = {name: batch[name][0] for name in ("least", "greatest", "planned")}
            variance = self.judge(first, u[0]).var(dim=0, correction=0)
            value = value - (variance + 1e-4).sqrt().mean()
        gain = self._critics_weight() * batch["credit"] * value
        distance = (batch["pull"] * (u - batch["anchor"]).square()).sum(dim=-1)
        loss = self.actor_optimiser.descend((distance - gain).mean(), self.config.lr)
        self.actor_optimiser.average_into(self._averages, self._average_rate)
        return loss

    def update_delayed_actor(self, starts: Columns) -> None:
        """A server's actor imitates the robot's, from the observation of a budget earlier."""
        batch = self._tensors(starts)
        whitening = self.whitening
        dims = self._dims
        with torch.no_grad():
            wanted = self.average_actor(whitening(batch["inputs"]) @ whitening.for_actor)
            earlier = whitening(batch["delayed"][:, :-dims]) @ whitening.for_actor
            mean = whitening.mean[-dims:]
            scale = whitening.scale[-dims:]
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
        tally = self.evidence.tally
        prior = prior_for(self.spec, self.encoder)
        best = choices.best(tally, choices.offered(self.spec, weights), prior)
        return weights | {"tally": tally} | choices.as_weights(best)

    def _critics_weight(self) -> float:
        """In the actor's loss. It grows with what they have learned from."""
        tuning = self.tuning
        if not self.spec.sees_what_base_does:
            episodes = self.experience.replay.episodes / self._tasks
            distrust = tuning.distrust * 0.5 ** (episodes / _DISTRUST_HALF_LIFE)
            share = _TRUST_BESIDE_PICTURES if self.spec.leans_on_clone else 1
            return float(share * tuning.trust / (1 + distrust))
        successes = self.experience.recent_successes
        if self.config.reward != "success" or successes >= tuning.needed_successes:
            return tuning.trust
        # Partners agree on whatever a few successes share, and would send the actor to its bound.
        return tuning.trust * (successes / tuning.needed_successes) ** 2

    def _taken(self, sample: Batch) -> Tensor:
        """The critics' features of what really ran."""
        as_run = self.whitening(torch.cat([sample["inputs"][:, : -self._dims], sample["ran"]], 1))
        return torch.cat([as_run, sample["action"]], dim=1) @ self.whitening.for_critics

    def _dealt(
        self, prepared: Batch, sample: Columns, count: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """So many batches (members, B), in which each critic has rows of its own."""
        config = self.config
        odds = sample["share"] * sample["counts"]
        per_critic = math.ceil(config.batch_size / config.critics)
        rows = dealt_rows(self.lessons(sample["episode"]), odds, (count, per_critic), rng)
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


def _change_of(state: Tensor, strides: Tensor) -> Tensor:
    """(N, S): from each row's state to the next row's, standardised. An episode's last has none."""
    change = (state.roll(-1, dims=0) - state) * (strides > 0)[:, None]
    return change / (change.square().mean(dim=0).sqrt() + 0.05)


def _from_format_2(learner: Residual, state: dict[str, Tensor], *_: object) -> None:
    """A checkpoint of that format has no clone, so one is fitted when it is next due."""
    if "trust" not in state:
        new = learner.state_dict()
        state.update({key: new[key] for key in new if key == "trust" or key.startswith("clone.")})
