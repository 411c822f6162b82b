"""The most recent episodes' transitions."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array

Columns = dict[str, Array]

_MAX_SAVED_BYTES = 512 << 20  # saving needs several times the buffer's size in memory
_HALF_LIFE_EPISODES = 100  # of an episode's sampling weight, so that the critics follow the policy
_HALF_LIFE_SHARE = 1 / 4  # of all the episodes, if that is longer, so that a large buffer is used


class Replay:
    """Whole episodes, because a target looks along one. The oldest go once it is full."""

    def __init__(self, capacity: int, episodes: float = math.inf) -> None:
        self._capacity = capacity
        self._max_episodes = episodes
        self._episodes: deque[Columns] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Columns]:
        return iter(self._episodes)

    @property
    def episodes(self) -> int:
        return len(self._episodes)

    @property
    def newest_size(self) -> int:
        return _rows(self._episodes[-1])

    def add(self, columns: Columns) -> None:
        if columns:
            self._episodes.append({k: v[-self._capacity :] for k, v in columns.items()})
            self._size += self.newest_size
        while self._size > self._capacity or len(self._episodes) > self._max_episodes:
            self._size -= _rows(self._episodes.popleft())

    def arrays(self, name: str) -> dict[str, Any]:
        """All of it, under keys that start with this name."""
        size_bytes = sum(v.nbytes for columns in self._episodes for v in columns.values())
        if size_bytes > _MAX_SAVED_BYTES:
            raise MemoryError("saving it would take several times its size")
        arrays: dict[str, Any] = {}
        if self._episodes:
            arrays = {f"{name}/{key}": column for key, column in self.everything().items()}
        arrays[f"{name}.sizes"] = np.array([_rows(part) for part in self._episodes], np.int64)
        return arrays

    def restore(self, arrays: Mapping[str, Any], name: str) -> None:
        prefix = f"{name}/"
        columns = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        start = 0
        for size in arrays[f"{name}.sizes"].tolist():
            # Copies, or the whole would stay in memory until the last of these had gone.
            self.add({key: v[start : start + size].copy() for key, v in columns.items()})
            start += size

    def everything(self) -> Columns:
        return joined(list(self._episodes))

    def sample(self, size: int, rng: np.random.Generator, favour_recent: bool = True) -> Columns:
        """At least `size` transitions, or all, as whole episodes in order.

        The added column `share` is how often each should be drawn.
        """
        episodes = list(self._episodes)
        half_life = max(_HALF_LIFE_EPISODES, _HALF_LIFE_SHARE * len(episodes))
        chosen = []
        shares = []
        count = 0
        for index in rng.permutation(len(episodes)).tolist():
            age = len(episodes) - index
            chosen.append(episodes[index])
            shares.append(0.5 ** (age / half_life) if favour_recent else 1.0)
            count += _rows(episodes[index])
            if count >= size:
                break
        share = np.repeat(shares, [_rows(columns) for columns in chosen]).astype(np.float32)
        return {**joined(chosen), "share": share}


def draw(shares: Array, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    """Draw row numbers of a sample, each in proportion to its share."""
    odds = shares.astype(float)
    return rng.choice(len(odds), shape, p=odds / odds.sum())


def joined(episodes: list[Columns]) -> Columns:
    return {name: np.concatenate([columns[name] for columns in episodes]) for name in episodes[0]}


def _rows(columns: Columns) -> int:
    return len(columns["reward"])
