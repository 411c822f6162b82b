"""The half of an algorithm that learns, and the arithmetic that the built-in ones share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.replay import Columns
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Episode
from smoothrl.core.protocols import Array
from smoothrl.core.spec import HeadSpec, Weights

Batch = dict[str, Tensor]


@dataclass
class Counters:
    """How far training has come."""

    recordings: int = 0  # of training episodes, including those that were cut short
    episodes: int = 0  # that ran to their end, warm-up included
    frames: int = 0
    updates: int = 0
    stale_episodes: int = 0  # that an on-policy learner has dropped
    version: int = 0  # that the robots have now


class Learner(nn.Module, ABC):
    """It runs in the learner's process, so it may take its time, and may use a GPU.

    A checkpoint holds its `state_dict` and any torch optimiser among its attributes. Its replay
    buffer is not saved: a resumed run adds every recorded episode again.
    """

    def __init__(self, spec: HeadSpec, config: TrainConfig) -> None:
        super().__init__()
        self.spec = spec
        self.config = config  # replaced before each episode, with any stage or live change
        self.encoder: Weights = {}  # of the RL token, for `spec.features`
        self.metrics: dict[str, float] = {}  # of the latest update, for the loggers

    @abstractmethod
    def add_episode(self, episode: Episode) -> None:
        """Put an episode into the replay buffer. It may have been cut short or discarded."""

    def add_demos(self, episodes: Iterable[Episode]) -> None:
        """Take the episodes of `train.demos`, if the algorithm `uses_demos`."""

    @abstractmethod
    def replay_size(self) -> int:
        """The number of transitions that it can learn from."""

    @abstractmethod
    def update(self, counters: Counters, rng: np.random.Generator) -> int:
        """Learn, after the warm-up's last episode and after each later one.

        Returns the number of updates. A new version is published only if there were some.
        """

    @abstractmethod
    def head_weights(self) -> dict[str, Array]:
        """The arrays that the head gets as its `weights`."""

    def on_pretrained(self) -> None:
        """Called once `train.init_from` has loaded another run's checkpoint into it."""

    def _tensors(self, columns: Columns) -> Batch:
        return {k: torch.from_numpy(v).to(self.config.device) for k, v in columns.items()}


def carried_back(values: Tensor, carry: Tensor) -> Tensor:
    """values[i] += carry[i] * values[i + 1] from the end back, in doubling strides."""
    span = 1
    while carry.any():
        values = torch.addcmul(values, carry, values.roll(-span))
        carry, span = carry * carry.roll(-span), 2 * span
    return values


def as_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in state.items()}
