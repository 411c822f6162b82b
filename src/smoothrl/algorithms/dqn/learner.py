"""DQN's update."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from smoothrl.algorithms.direct.learner import ILLEGAL, Direct, Network
from smoothrl.algorithms.direct.transitions import steps
from smoothrl.algorithms.learner import Batch, Counters, carried_back
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns, Replay
from smoothrl.config.schema import TrainConfig
from smoothrl.core.protocols import Array
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.spec import HeadSpec

ROUND = 16  # updates that share one set of targets

_TARGET_RATE = 0.3  # the share of the way that the target network moves in each round
_MAX_NORM = 10.0
_MIN_HUBER = 0.05  # of a return's size
_SPAN = 32  # steps. Long episodes are cut up, or a round would see only one or two of them.
_SHARPNESS = 6.0  # of the SiLUs, where 1 is an ordinary one
_AVERAGED = 0.05  # the share of all rounds so far that the robot's network averages over
_LONGEST_AVERAGE = 140  # rounds, so that it keeps following late in a run
_MIN_OTHER_RETURNS = 3  # unlike the first episode's, before there is anything to follow


class QNetwork(Network):
    """Its SiLUs are nearly ReLUs, since a value has sharp ridges where a reward has an |error|."""

    sharpness: torch.Tensor

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__(inputs, hidden, outputs)
        self.register_buffer("sharpness", torch.tensor(_SHARPNESS))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for i, (weight, bias) in enumerate(self.pairs):
            if i > 0:
                x = functional.silu(x * self.sharpness) / self.sharpness
            x = functional.linear(x, weight, bias)
        return x

    @torch.no_grad()
    def plain(self) -> dict[str, torch.Tensor]:
        """The weights that give the same with ordinary SiLUs."""
        weights = {}
        last = len(self.pairs) - 1
        for i, (weight, bias) in enumerate(self.pairs):
            before = self.sharpness if i > 0 else 1.0
            after = self.sharpness if i < last else 1.0
            weights[f"layers.{i}.weight"] = weight * after / before
            weights[f"layers.{i}.bias"] = bias * after
        return weights


class DQN(Direct):
    """Double DQN with λ-returns. The robot gets a slow average of the online network."""

    rounds: torch.Tensor
    first_return: torch.Tensor
    other_returns: torch.Tensor
    compared: torch.Tensor  # the number of recordings whose return has been compared with the first

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.online = QNetwork(self.spec.input_size, config.actor_hidden, spec.choices)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.average = copy.deepcopy(self.target)
        self.register_buffer("rounds", torch.tensor(0.0))
        self.register_buffer("first_return", torch.tensor(math.nan))
        self.register_buffer("other_returns", torch.tensor(0.0))
        self.register_buffer("compared", torch.zeros((), dtype=torch.int64))
        self.to(config.device)
        self.optimiser = AdamW(self.online, 0, _MAX_NORM)
        self.replay = Replay(config.replay_size)

    def replay_size(self) -> int:
        return len(self.replay)

    def saved_replay(self) -> dict[str, Any]:
        return super().saved_replay() | self.replay.arrays("replay")

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        super().load_replay(arrays)
        self.replay.restore(arrays, "replay")

    def load_state_dict(self, state_dict: Mapping[str, Any], *options: Any, **named: Any) -> Any:
        return super().load_state_dict(_with_average(dict(state_dict)), *options, **named)

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        columns = steps(episode, self.spec, 1.0, self.config.reward, self.encoder)
        if not columns:
            return super().predict(episode)
        batch = self._tensors(columns)
        scores: torch.Tensor = self.target(self.normaliser(batch["inputs"]))
        return scores.gather(1, batch["ran"].long()[:, None]).squeeze(1).cpu().numpy()

    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        config = self.config
        due = config.updates_per_step * sum(len(columns["reward"]) for _, columns in self._new)
        if not self._new or (due < ROUND and not self._is_renormalising(counters)):
            return 0
        if not self._take_in(counters):
            return 1  # the new normalisation is published
        rate = config.lr * self._annealed(counters)
        rounds = round(due / ROUND)
        for _ in range(rounds):
            sample = self.replay.sample(ROUND * config.batch_size, rng)
            prepared = self.prepare(sample)
            shape = (ROUND, config.batch_size)
            for batch in self._minibatches(prepared, sample["share"], shape, rng):
                loss = self.descend(batch, rate)
            self.metrics = {"critic_loss": float(loss)}
            self.optimiser.average_into(list(self.target.parameters()), _TARGET_RATE)
            span = min(_AVERAGED * float(self.rounds.add_(1)), _LONGEST_AVERAGE)
            share = min(_TARGET_RATE, 1 / span)
            self.optimiser.average_into(list(self.average.parameters()), share)
        return rounds * ROUND

    @torch.no_grad()
    def prepare(self, sample: Columns) -> Batch:
        """The online network picks the next action, and the target network values it.

        Later rewards count up to the first action that no version chose, unless it picks that too.
        """
        batch = self._tensors(sample)
        inputs = self.normaliser(batch["inputs"])
        following = self.normaliser(batch["next_inputs"])
        scores = self.online(following).masked_fill(batch["next_legal"] == 0, ILLEGAL)
        picked = scores.argmax(dim=1, keepdim=True)
        ran = batch["ran"].long()[:, None]
        ahead = self.target(following).gather(1, picked).squeeze(1)
        was_chosen = (batch["logprob"] < 0) & (batch["own"] > 0)
        follows = was_chosen.roll(-1) | (picked == ran.roll(-1, 0)).squeeze(1)
        trace = self.config.trace * batch["goes_on"] * follows
        target = batch["reward"] / self.rewards.size + batch["discount"] * (1 - trace) * ahead
        target = carried_back(target, batch["discount"] * trace)
        return {"inputs": inputs, "ran": ran, "target": target}

    def descend(self, batch: Batch, rate: float) -> torch.Tensor:
        """Past the batch's RMS error, an error counts only in proportion.

        A fixed, small threshold would fit the median, which is 0 where success is rare and random.
        """
        miss = self.online(batch["inputs"]).gather(1, batch["ran"]).squeeze(1) - batch["target"]
        size = miss.detach().square().mean().sqrt().clamp(min=_MIN_HUBER)
        error = size * functional.smooth_l1_loss(
            miss / size, miss.new_zeros(miss.shape), reduction="none"
        )
        return self.optimiser.descend(error.mean(), rate)

    def head_weights(self) -> dict[str, Array]:
        is_searching = np.array([float(self.other_returns) < _MIN_OTHER_RETURNS], np.float32)
        return self._head(self.average.plain()) | {"is_searching": is_searching}

    def on_pretrained(self) -> None:
        super().on_pretrained()
        self.compared.zero_()

    def _compare_return(self, episode: Episode, columns: Columns) -> None:
        """Once for each whole episode, though a resumed run may add it again."""
        if columns and episode.ending in TRIAL_ENDINGS and episode.index >= self.compared:
            self.compared.fill_(episode.index + 1)
            paid = float(columns["reward"].sum())
            if self.first_return.isnan():
                self.first_return.fill_(paid)
            if not math.isclose(paid, float(self.first_return), rel_tol=1e-5):
                self.other_returns += 1

    def _keep(self, episode: Episode, columns: Columns) -> None:
        self._compare_return(episode, columns)
        for first in range(0, len(columns.get("reward", ())), _SPAN):
            part = {name: column[first : first + _SPAN].copy() for name, column in columns.items()}
            part["goes_on"][-1] = 0
            self.replay.add(part)


def _with_average(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A checkpoint of the first release has ordinary SiLUs, and its robot had the target."""
    if "rounds" in state:
        return state
    state |= {f"{name}.sharpness": torch.ones(()) for name in ("online", "target")}
    target = {name: value for name, value in state.items() if name.startswith("target.")}
    state |= {name.replace("target", "average"): value for name, value in target.items()}
    counts = {"rounds": 0, "first_return": 0, "other_returns": _MIN_OTHER_RETURNS, "compared": 0}
    return state | {name: torch.tensor(float(count)) for name, count in counts.items()}
