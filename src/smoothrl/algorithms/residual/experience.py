"""The replay buffer of the robot's episodes, with demonstrations to imitate beside it."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smoothrl.algorithms.replay import Columns, Replay, joined
from smoothrl.core.config.learning import Sampling

_DEMO_SHARE = 1 / 5  # drawn from each kind of demonstration, for each of the robot's transitions
_SUCCESSES = 64  # of the robot's own that are kept to imitate
_QUICKEST, _COMPARED = 0.7, 30  # the share of successes that are, and among how many recent ones


class Experience:
    """To transitions.py's columns it adds `is_demo`, and `is_exemplary` for one that succeeded.

    Demonstrations are of two kinds: the user's, and the robot's own quicker successes.
    """

    def __init__(self, capacity: int, stride: int, tasks: Sequence[str] = ()) -> None:
        self.replay, self._demos, self._stride = Replay(capacity), Replay(2**62), stride
        # By task, or an easy one's successes would be all that is imitated.
        self._successes = {task: Replay(capacity, episodes=_SUCCESSES) for task in tasks or [""]}
        self._lengths = {task: deque[int](maxlen=_COMPARED) for task in self._successes}

    def add(self, columns: Columns, robot: str, success: bool = False, task: str = "") -> None:
        self.replay.add(columns and marked(columns, False, False), robot)
        if columns and success:
            (lengths := self._lengths[task]).append(len(columns["frame"]))
            if lengths[-1] <= np.quantile(lengths, _QUICKEST):
                self._successes[task].add(marked(columns, True, True))

    def add_demo(self, columns: Columns, success: bool) -> None:
        self._demos.add(columns and marked(columns, True, success))

    def arrays(self, name: str) -> dict[str, Any]:
        """All but the user's demonstrations, which are read afresh."""
        arrays = self.replay.arrays(name)
        for i, task in enumerate(self._successes):
            arrays |= self._successes[task].arrays(f"successes{i or ''}")
            arrays[f"lengths{i or ''}"] = np.array(self._lengths[task], np.int64)
        return arrays

    def restore(self, arrays: Mapping[str, Any], name: str) -> None:
        self.replay.restore(arrays, name)
        for i, task in enumerate(self._successes):
            self._successes[task].restore(arrays, f"successes{i or ''}")
            self._lengths[task].extend(arrays[f"lengths{i or ''}"].tolist())

    def everything(self) -> Columns:
        return joined([part.everything() for part in (self.replay, self._demos) if len(part)])

    def sample(
        self, size: int, rng: np.random.Generator, sampling: Sampling
    ) -> tuple[Columns, Columns]:
        """About `size` transitions; and apart, the rows of their episodes that start a chunk.

        An episode gives every stride-th row and its last, so each row leads to the next.
        """
        parts = [self.replay.sample(size * self._stride, rng, sampling)]
        each = _DEMO_SHARE / len(self._successes)
        kinds = [(self._demos, _DEMO_SHARE), *((own, each) for own in self._successes.values())]
        for demos, share in (kind for kind in kinds if len(kind[0])):
            shown = demos.sample(round(size * self._stride * share), rng, "uniform")
            weight = parts[0]["share"].sum() * share
            parts.append(shown | {"share": shown["share"] * weight / shown["share"].sum()})
        columns = joined(parts)
        is_last = columns["strides"] == 0
        phases = rng.integers(self._stride, size=is_last.sum())[is_last.cumsum() - is_last]
        kept = is_last | (columns["frame"] % self._stride == phases)
        is_start = columns["is_start"] > columns["is_demo"]
        return (
            {name: column[kept] for name, column in columns.items()},
            {name: columns[name][is_start] for name in ("inputs", "delayed")},
        )


def marked(columns: Columns, is_demo: bool, is_exemplary: bool) -> Columns:
    marks = {"is_demo": is_demo, "is_exemplary": is_exemplary}
    return columns | {name: np.full_like(columns["own"], mark) for name, mark in marks.items()}
