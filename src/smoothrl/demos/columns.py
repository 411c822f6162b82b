"""How a file's numbers become the robot's states and actions, once the two have been matched."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.demos import values
from smoothrl.demos.dataset import Dataset, Part, StoredEpisode


@dataclass(frozen=True)
class Column:
    """One of the robot's dimensions is this column, times `scale`, plus `offset`."""

    index: int
    key: str = ""  # the feature that has it, if it is of the state
    scale: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Match:
    """Where a dataset has each number that the robot observes and commands."""

    state: list[Column]
    layout: int  # of the dataset's actions
    actions: list[Column]
    # From each action that is stored relative to the state, to that dimension of the state.
    origins: dict[int, int] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(column.key for column in self.state))

    def numbers(self, episode: StoredEpisode) -> tuple[Array, Array]:
        """The robot's states (T, S) and actions (T, A)."""
        arrays, stored = values.numbers_of(episode, self.keys)
        states = np.zeros((len(stored), len(self.state)), np.float32)
        for key, array in arrays.items():
            dims = [i for i, column in enumerate(self.state) if column.key == key]
            states[:, dims] = _taken(array, [self.state[i] for i in dims])
        actions = _taken(stored, self.actions)
        actions[:, list(self.origins)] += states[:, list(self.origins.values())]
        return states, actions


def columns_of(dataset: Dataset, part: Part) -> list[Column]:
    whole = range(dataset.features[part.key].size)
    return [Column(i, part.key) for i in (whole if part.columns is None else part.columns)]


def _taken(array: Array, columns: Sequence[Column]) -> Array:
    scale = np.array([column.scale for column in columns], np.float32)
    offset = np.array([column.offset for column in columns], np.float32)
    return array[:, [column.index for column in columns]] * scale + offset
