"""What the learner asks of an algorithm, and the arithmetic that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from smoothrl.algorithms.replay import Columns
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode import Episode
from smoothrl.core.protocols import Array

Batch = dict[str, Tensor]
Counters = dict[str, int]


class Algorithm(nn.Module, ABC):
    """Its `state_dict` is the checkpoint. What it remembers is rebuilt from the recordings."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self._config = config
        self.figures: dict[str, float] = {}  # of the latest update, for the metrics

    def configure(self, config: TrainConfig) -> None:
        """Take up the settings that hold now."""
        self._config = config

    @abstractmethod
    def add_episode(self, episode: Episode, encoder: Mapping[str, Array]) -> None: ...

    def add_demos(self, episodes: Iterable[Episode], encoder: Mapping[str, Array]) -> None:
        """Those of `train.demos`, for an algorithm that learns from them."""

    @abstractmethod
    def replay_size(self) -> int:
        """The transitions that it has to learn from."""

    @abstractmethod
    def improve(self, counters: Counters, current: int, rng: np.random.Generator) -> None:
        """After each episode from the warm-up's last. `current` is the version that robots get."""

    @abstractmethod
    def head_weights(self) -> dict[str, Array]: ...

    def _tensors(self, columns: Columns) -> Batch:
        return {k: torch.from_numpy(v).to(self._config.device) for k, v in columns.items()}


def carried_back(values: Tensor, carry: Tensor) -> Tensor:
    """values[i] += carry[i] * values[i + 1] from the end back, in doubling strides."""
    span = 1
    while carry.any():
        values = torch.addcmul(values, carry, values.roll(-span))
        carry, span = carry * carry.roll(-span), 2 * span
    return values


def as_arrays(state: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in state.items()}
