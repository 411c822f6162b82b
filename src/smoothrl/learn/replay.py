"""The most recent transitions."""

import numpy as np
import torch
from torch import Tensor

from smoothrl.learn.transitions import Columns

Batch = dict[str, Tensor]


class Replay:
    """A ring on the learner's device. It grows by doubling, and is flat once full."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity = capacity
        self._device = device
        self._columns: Batch = {}
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def add(self, columns: Columns) -> None:
        count = 0
        for name, values in columns.items():
            new = torch.from_numpy(values[-self._capacity :]).to(self._device)
            count = len(new)
            column = self._columns.get(name, new[:0])
            if len(column) < min(self._added + count, self._capacity):
                rows = min(2 * (self._added + count), self._capacity)
                column = torch.cat([column, new.new_zeros(rows - len(column), *new.shape[1:])])
            column[torch.arange(self._added, self._added + count) % self._capacity] = new
            self._columns[name] = column
        self._added += count

    def everything(self) -> Batch:
        return {name: column[: len(self)] for name, column in self._columns.items()}

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        rows = torch.from_numpy(rng.integers(len(self), size=size)).to(self._device)
        return {name: column.index_select(0, rows) for name, column in self._columns.items()}
