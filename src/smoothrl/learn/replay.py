"""The most recent episodes' transitions."""

from collections import deque

import numpy as np

from smoothrl.learn.transitions import Columns

_HALF_LIFE = 100  # episodes, or a quarter of them all if that is more


class Replay:
    """Whole episodes, because a target looks along one. The oldest go once it is full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._episodes: deque[Columns] = deque()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, columns: Columns) -> None:
        if columns:
            self._episodes.append({k: v[-self._capacity :] for k, v in columns.items()})
            self._size += len(self._episodes[-1]["reward"])
        while self._size > self._capacity:
            self._size -= len(self._episodes.popleft()["reward"])

    def everything(self) -> Columns:
        return _joined(list(self._episodes))

    def sample(self, size: int, rng: np.random.Generator) -> Columns:
        """At least `size` transitions, or all, as whole episodes in order.

        `share` is how often each should be drawn. Recent episodes get more, since what followed
        their decisions is more like what would follow now.
        """
        episodes, chosen, count = list(self._episodes), [], 0
        half_life = max(_HALF_LIFE, len(episodes) / 4)
        for index in rng.permutation(len(episodes)):
            rows = len(episodes[index]["reward"])
            share = np.full(rows, 0.5 ** ((len(episodes) - index) / half_life), np.float32)
            chosen.append({**episodes[index], "share": share})
            if (count := count + rows) >= size:
                break
        return _joined(chosen)


def _joined(episodes: list[Columns]) -> Columns:
    return {name: np.concatenate([columns[name] for columns in episodes]) for name in episodes[0]}
