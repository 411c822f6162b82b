"""The most recent episodes' transitions."""

import json
import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.config.schema.learning import Sampling
from smoothrl.core.protocols import Array

Columns = dict[str, Array]

_MOST_SAVED = 512 << 20  # bytes
_HALF_LIFE = 100  # episodes, or a quarter of them all if that is more
_PRIORITY, _CORRECTION = 0.6, 0.5  # the exponents of prioritised replay


class Replay:
    """Whole episodes, because a target looks along one. The oldest go once it is full."""

    def __init__(self, capacity: int, episodes: float = math.inf) -> None:
        self._capacity, self._most_episodes = capacity, episodes
        self._episodes: deque[Columns] = deque()
        self._robots: deque[str] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[tuple[Columns, str]]:
        """Each episode, and its robot."""
        return zip(self._episodes, self._robots, strict=True)

    @property
    def episodes(self) -> int:
        return len(self._episodes)

    @property
    def newest_size(self) -> int:
        return len(self._episodes[-1]["reward"])

    def add(self, columns: Columns, robot: str = "") -> None:
        if columns:
            self._episodes.append({k: v[-self._capacity :] for k, v in columns.items()})
            self._robots.append(robot)
            self._size += len(self._episodes[-1]["reward"])
        while self._size > self._capacity or len(self._episodes) > self._most_episodes:
            self._size -= len(self._episodes.popleft()["reward"])
            self._robots.popleft()

    def arrays(self, name: str) -> dict[str, Any]:
        """All of it, under keys that start with this name."""
        sizes = np.array([len(columns["reward"]) for columns in self._episodes], np.int64)
        robots = np.frombuffer(json.dumps(list(self._robots)).encode(), np.uint8)
        if sum(v.nbytes for columns in self._episodes for v in columns.values()) > _MOST_SAVED:
            raise MemoryError("saving it would take several times its size")
        columns = {
            f"{name}/{key}": v for key, v in (self.everything() if len(sizes) else {}).items()
        }
        return columns | {f"{name}.sizes": sizes, f"{name}.robots": robots}

    def restore(self, arrays: Mapping[str, Any], name: str) -> None:
        columns = {
            k.removeprefix(f"{name}/"): v for k, v in arrays.items() if k.startswith(f"{name}/")
        }
        sizes, start = arrays[f"{name}.sizes"].tolist(), 0
        for size, robot in zip(sizes, json.loads(arrays[f"{name}.robots"].tobytes()), strict=True):
            # Copies, or the whole would stay in memory until the last of these had gone.
            self.add({key: v[start : start + size].copy() for key, v in columns.items()}, robot)
            start += size

    def everything(self) -> Columns:
        return joined(list(self._episodes))

    def sample(
        self, size: int, rng: np.random.Generator, sampling: Sampling = "recency"
    ) -> Columns:
        """At least `size` transitions, or all, as whole episodes in order.

        `share` is how often each should be drawn.
        """
        episodes, robots = list(self._episodes), list(self._robots)
        order, chosen, count = rng.permutation(len(episodes)).tolist(), {}, 0
        if sampling == "robots":  # each robot's first, then each one's second
            turns, taken = {}, Counter[str]()
            for index in order:
                turns[index] = taken[robots[index]]
                taken[robots[index]] += len(episodes[index]["reward"])
            order.sort(key=turns.__getitem__)
        for index in order:
            chosen[index] = rows = len(episodes[index]["reward"])
            if (count := count + rows) >= size:
                break
        shares = np.ones(len(chosen))
        if sampling == "recency":
            half_life = max(_HALF_LIFE, len(episodes) / 4)
            shares = np.array([0.5 ** ((len(episodes) - index) / half_life) for index in chosen])
        elif sampling == "robots":
            totals = Counter[str]()
            for index, rows in chosen.items():
                totals[robots[index]] += rows
            shares = np.array([1 / totals[robots[index]] for index in chosen])
        share = np.repeat(shares, list(chosen.values())).astype(np.float32)
        return {**joined([episodes[index] for index in chosen]), "share": share}


def draw(
    shares: Array, errors: Array | None, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[NDArray[Any], Array]:
    """Rows of a sample, and their weights. With `errors`, those that are most wrong come most."""
    odds = shares.astype(float)
    priority = np.ones(len(odds)) if errors is None else (np.abs(errors) + 1e-3) ** _PRIORITY
    odds *= priority
    rows = rng.choice(len(odds), shape, p=odds / odds.sum())
    weights = priority[rows] ** -_CORRECTION
    return rows, (weights / weights.mean()).astype(np.float32)


def joined(episodes: list[Columns]) -> Columns:
    return {name: np.concatenate([columns[name] for columns in episodes]) for name in episodes[0]}
