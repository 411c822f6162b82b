"""What PPO and DQN share: their steps, their running scales, and their networks' form."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.direct.scales import RewardScale, RunningNormaliser
from smoothrl.algorithms.direct.spec import DirectSpec
from smoothrl.algorithms.direct.transitions import steps
from smoothrl.algorithms.learner import Counters, Learner, as_arrays
from smoothrl.algorithms.networks import MLP
from smoothrl.algorithms.replay import Columns, Replay, joined
from smoothrl.config.schema import TrainConfig
from smoothrl.core.protocols import Array
from smoothrl.records.episode import Episode
from smoothrl.records.spec import HeadSpec

ILLEGAL = -1e9  # the score of a choice that is masked

_LAST_RATE = 0.1  # the share of a learning rate that annealing leaves


class Network(MLP):
    """It starts out as nearly zero."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__(inputs, hidden, outputs)
        for weight, _ in self.pairs:
            nn.init.normal_(weight, std=(2 / weight.shape[1]) ** 0.5)
        last_weight, last_bias = self.pairs[-1]
        last_weight.data.mul_(0.01)
        last_bias.data.zero_()


class Direct(Learner):
    """A learner whose head chooses the action. New episodes wait here until the next update."""

    spec: DirectSpec
    taken_in: Tensor

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__(DirectSpec.of(spec), config)
        self.normaliser = RunningNormaliser(self.spec)
        self.rewards = RewardScale()
        # The recordings before this one are in the scales, and have had their updates.
        self.register_buffer("taken_in", torch.zeros((), dtype=torch.int64))
        self._new: list[tuple[Episode, Columns]] = []

    def add_episode(self, episode: Episode) -> None:
        config = self.config
        columns = steps(episode, self.spec, config.discount(), config.reward, self.encoder)
        self._keep(episode, columns)
        if columns and episode.index >= self.taken_in:
            about = Episode(episode.index, 0, episode.version, 0, episode.robot)
            self._new.append((about, columns))

    def saved_replay(self) -> dict[str, Any]:
        waiting = Replay(2**62)
        for _, columns in self._new:
            waiting.add(columns)
        numbers = [(about.index, about.version) for about, _ in self._new]
        robots = json.dumps([about.robot for about, _ in self._new])
        return waiting.arrays("new") | {
            "new.numbers": np.array(numbers, np.int64),
            "new.robots": np.frombuffer(robots.encode(), np.uint8),
        }

    def load_replay(self, arrays: Mapping[str, Any]) -> None:
        waiting = Replay(2**62)
        waiting.restore(arrays, "new")
        numbers = arrays["new.numbers"].tolist()
        robots = json.loads(arrays["new.robots"].tobytes())
        for (index, version), robot, columns in zip(numbers, robots, waiting, strict=True):
            self._new.append((Episode(index, 0, version, 0, robot), columns))

    def skip_update(self, counters: Counters) -> bool:
        if self._new:
            self._take_in(counters)
        return True

    def on_pretrained(self) -> None:
        self.taken_in.zero_()

    @abstractmethod
    def _keep(self, episode: Episode, columns: Columns) -> None:
        """Store what the algorithm needs of an episode. It may have no columns."""

    def _take_in(self, counters: Counters) -> bool:
        """Move the new episodes into the scales. False if that is all that they are good for."""
        columns = joined([columns for _, columns in self._new])
        self._new = []
        self.taken_in.fill_(counters.recordings)
        inputs = torch.from_numpy(columns["inputs"]).to(self.config.device)
        if self._is_renormalising(counters):
            self.normaliser.refit(inputs)
            return False
        self.normaliser.fit(inputs)
        self.rewards.fit(columns)
        return True

    def _is_renormalising(self, counters: Counters) -> bool:
        return self.config.renormalise and counters.episodes == self.config.warmup_episodes

    def _annealed(self, counters: Counters) -> float:
        """The share of the learning rates that holds now."""
        config = self.config
        if not config.anneal:
            return 1.0
        done = counters.episodes / max(1, config.warmup_episodes + config.episodes)
        if config.total_timesteps:
            done = counters.frames / config.total_timesteps
        return max(_LAST_RATE, 1 - done)

    def _head(self, network: Mapping[str, Tensor]) -> dict[str, Array]:
        scales = {"mean": self.normaliser.mean, "scale": self.normaliser.scale}
        return as_arrays({**scales, **network})
