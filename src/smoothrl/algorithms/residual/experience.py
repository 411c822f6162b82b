"""The replay buffer of the robot's episodes, with any demonstrations beside it."""

import numpy as np

from smoothrl.algorithms.replay import Columns, Replay, joined
from smoothrl.core.config.learning import Sampling

_DEMO_SHARE = 1 / 6  # of the transitions that are drawn


class Experience:
    """To transitions.py's columns it adds `is_demo`, and `is_exemplary` for one that succeeded."""

    def __init__(self, capacity: int, stride: int) -> None:
        self.replay, self._demos, self._stride = Replay(capacity), Replay(2**62), stride

    def add(self, columns: Columns, robot: str) -> None:
        self.replay.add(columns and _marked(columns, False, False), robot)

    def add_demo(self, columns: Columns, success: bool) -> None:
        self._demos.add(columns and _marked(columns, True, success))

    def everything(self) -> Columns:
        return joined([part.everything() for part in (self.replay, self._demos) if len(part)])

    def sample(
        self, size: int, rng: np.random.Generator, sampling: Sampling
    ) -> tuple[Columns, Columns]:
        """About `size` transitions; and apart, the rows of their episodes that start a chunk.

        An episode gives every stride-th row and its last, so each row leads to the next.
        """
        parts = [self.replay.sample(size * self._stride, rng, sampling)]
        if len(self._demos):
            shown = self._demos.sample(round(size * self._stride * _DEMO_SHARE), rng, "uniform")
            weight = parts[0]["share"].sum() * _DEMO_SHARE / (1 - _DEMO_SHARE)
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


def _marked(columns: Columns, is_demo: bool, is_exemplary: bool) -> Columns:
    marks = {"is_demo": is_demo, "is_exemplary": is_exemplary}
    return columns | {name: np.full_like(columns["own"], mark) for name, mark in marks.items()}
