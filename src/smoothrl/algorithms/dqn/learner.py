"""DQN's update."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from smoothrl.algorithms.direct.learner import ILLEGAL, Direct, Network
from smoothrl.algorithms.direct.transitions import steps
from smoothrl.algorithms.learner import Batch, Counters, carried_back
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.replay import Columns, Replay
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Episode
from smoothrl.core.protocols import Array
from smoothrl.core.spec import HeadSpec

ROUND = 16  # updates that share one set of targets

_TARGET_RATE = 0.3  # a round
_MAX_NORM = 10.0


class DQN(Direct):
    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(spec, config)
        self.online = Network(self.spec.input_size, config.actor_hidden, spec.choices)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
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

    @torch.no_grad()
    def predict(self, episode: Episode) -> Array:
        if not (columns := steps(episode, self.spec, 1.0, self.config.reward, self.encoder)):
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
        for _ in range(rounds := round(due / ROUND)):
            sample = self.replay.sample(ROUND * config.batch_size, rng, config.sampling)
            prepared, shape = self.prepare(sample), (ROUND, config.batch_size)
            for batch in self._minibatches(prepared, sample["share"], shape, rng):
                loss = self.descend(batch, rate)
            self.metrics = {"critic_loss": float(loss)}
            self.optimiser.average_into(list(self.target.parameters()), _TARGET_RATE)
        return rounds * ROUND

    @torch.no_grad()
    def prepare(self, sample: Columns) -> Batch:
        """The online network picks the next action, and the target network values it.

        For as long as the actions that followed are the ones that it picks, their rewards count.
        """
        batch = self._tensors(sample)
        inputs, following = self.normaliser(batch["inputs"]), self.normaliser(batch["next_inputs"])
        scores = self.online(following).masked_fill(batch["next_legal"] == 0, ILLEGAL)
        picked, ran = scores.argmax(dim=1, keepdim=True), batch["ran"].long()[:, None]
        ahead = self.target(following).gather(1, picked).squeeze(1)
        trace = self.config.trace * batch["goes_on"] * (picked == ran.roll(-1, 0)).squeeze(1)
        target = batch["reward"] / self.rewards.size + batch["discount"] * (1 - trace) * ahead
        target = carried_back(target, batch["discount"] * trace)
        prepared = {"inputs": inputs, "ran": ran, "target": target}
        if self.config.sampling == "priority":
            prepared["error"] = self.online(inputs).gather(1, ran).squeeze(1) - target
        return prepared

    def descend(self, batch: Batch, rate: float) -> torch.Tensor:
        value = self.online(batch["inputs"]).gather(1, batch["ran"]).squeeze(1)
        error = functional.huber_loss(value, batch["target"], reduction="none")
        return self.optimiser.descend((batch["weight"] * error).mean(), rate)

    def head_weights(self) -> dict[str, Array]:
        return self._head(self.target)  # an average, and so steadier than the online network

    def _keep(self, episode: Episode, columns: Columns) -> None:
        self.replay.add(columns, episode.robot)
