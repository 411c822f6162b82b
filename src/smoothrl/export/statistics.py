"""A dataset's statistics, for each episode and for all, as LeRobot's normalisers read them."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Message

_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)  # those that a LeRobot dataset lists


def statistics_of(rows: NDArray[Any], count: int) -> Message:
    """Along the first axis. `count` is the number of frames, of which `rows` may be a sample."""
    rows = rows.astype(float)
    figures = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    for share, value in zip(_QUANTILES, np.quantile(rows, _QUANTILES, axis=0), strict=True):
        figures[f"q{round(100 * share):02d}"] = value
    return {**{name: value.tolist() for name, value in figures.items()}, "count": [count]}


class Statistics:
    """Quantiles do not add up over episodes, so it keeps every row that it is given."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)

    def add(self, name: str, rows: NDArray[Any], frames: int) -> Message:
        """Returns this episode's columns for the table of episodes."""
        self._rows[name].append(rows)
        return {f"stats/{name}/{key}": value for key, value in statistics_of(rows, frames).items()}

    def of_all(self, frames: int) -> Message:
        return {
            name: statistics_of(np.concatenate(rows), frames) for name, rows in self._rows.items()
        }
