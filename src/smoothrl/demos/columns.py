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

    def taken(self, array: Array) -> Array:
        return array[:, self.index] * np.float32(self.scale) + np.float32(self.offset)


@dataclass(frozen=True)
class OfQuaternion:
    """One of the robot's dimensions is of a quaternion, which the file has as an axis-angle."""

    axis_angle: tuple[Column, ...]
    component: int  # of (x, y, z, w)

    @property
    def key(self) -> str:
        return self.axis_angle[0].key

    def taken(self, array: Array) -> Array:
        """An angle above pi gives a negative w, so the quaternion's sign comes back too."""
        vectors = _taken(array, self.axis_angle)
        angles = np.linalg.norm(vectors, axis=1)
        if self.component == 3:
            return np.asarray(np.cos(angles / 2))
        return np.asarray(vectors[:, self.component] * np.sinc(angles / (2 * np.pi)) / 2)


@dataclass(frozen=True)
class Match:
    """Where a dataset has each number that the robot observes and commands."""

    state: Sequence[Column | OfQuaternion]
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
        for i, column in enumerate(self.state):
            states[:, i] = column.taken(arrays[column.key])
        actions = _taken(stored, self.actions)
        actions[:, list(self.origins)] += states[:, list(self.origins.values())]
        return states, actions


def columns_of(dataset: Dataset, part: Part) -> list[Column]:
    whole = range(dataset.features[part.key].size)
    return [Column(i, part.key) for i in (whole if part.columns is None else part.columns)]


def _taken(array: Array, columns: Sequence[Column]) -> Array:
    return np.column_stack([column.taken(array) for column in columns])
