"""Checks of the numbers in an episode, whatever its format."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import InputError
from smoothrl.core.flags import read_flag
from smoothrl.core.protocols import Array
from smoothrl.demos.dataset import Dataset, StoredEpisode, refusal
from smoothrl.demos.records import Robot

_RATE_TOLERANCE = 0.01  # 29.97 Hz is 30 Hz


def finite_rows(values: NDArray[Any], name: str, source: str) -> Array:
    """(T, ...) of any kind of number to (T, N) float32."""
    if values.dtype.kind not in "biuf":
        raise refusal(source, f"'{name}' holds {values.dtype.name} values; store numbers")
    values = values.reshape(len(values), math.prod(values.shape[1:]))
    with np.errstate(over="ignore"):
        rows = values.astype(np.float32)
    is_finite = np.isfinite(rows)
    if not is_finite.all():
        frame, column = np.argwhere(~is_finite)[0]
        raise refusal(
            source,
            f"'{name}' is {values[frame, column]} at frame {frame}, dimension {column}, and "
            "must be a finite float32; repair or remove this episode",
        )
    return rows


def check_length(length: int, name: str, actions: int, source: str) -> None:
    """The observation after the last action may be there too."""
    if not actions:
        raise refusal(source, "the episode is empty; remove it")
    if length not in (actions, actions + 1):
        raise refusal(
            source,
            f"'{name}' has {length} frames and there are {actions} actions; "
            f"store {actions} or {actions + 1} frames, or remove this episode",
        )


def rate_of(value: Any, name: str, source: str) -> float:
    rate = np.asarray(value)
    if rate.size != 1 or rate.dtype.kind not in "iuf" or not 0 < rate.item() < math.inf:
        raise refusal(source, f"'{name}' is {value!s:.40}; store one positive number, in Hz")
    return float(rate.item())


def check_rate(dataset: Dataset, robot: Robot) -> None:
    rate = dataset.rate
    wanted = robot.control_hz
    if rate is None or (dataset.is_export and rate == max(1, round(wanted))):
        return
    if not math.isclose(rate, wanted, rel_tol=_RATE_TOLERANCE):
        raise refusal(
            dataset.path,
            f"it was recorded at {rate:g} Hz and the robot runs at {wanted:g} Hz; "
            f"set timing.control_hz={rate:g}, or resample the demonstrations",
        )


def check_bounds(actions: Array, robot: Robot, source: str) -> None:
    """A little beyond the bounds is usual: the recording was made before the robot clipped."""
    low = np.array(robot.low, float)
    high = np.array(robot.high, float)
    margin = np.maximum(high - low, 1e-4)  # a fixed dimension still has rounding
    is_far = (actions < low - margin) | (actions > high + margin)
    if is_far.any():
        frame, column = np.argwhere(is_far)[0]
        raise refusal(
            source,
            f"the action is {actions[frame, column]:g} at frame {frame}, dimension {column}, and "
            f"the robot's range is {low[column]:g} to {high[column]:g}; "
            "convert the actions to the robot's units",
        )


def success_of(episode: StoredEpisode) -> bool:
    """True unless a flag says otherwise. A flag for each frame needs to be true only once."""
    said = {}
    for name, stored in episode.success_flags.items():
        values = np.ravel(stored)
        if values.size != 1:
            check_length(values.size, name, len(episode.actions), episode.source)
        flags = [_flag(value, name, episode.source) for value in values.tolist()]
        said[name] = any(flags)
    if len(set(said.values())) > 1:
        both = " and ".join(f"'{name}' is {str(flag).lower()}" for name, flag in said.items())
        raise refusal(episode.source, f"{both}; make them agree, or keep only one")
    return all(said.values())


def _flag(value: Any, name: str, source: str) -> bool:
    with suppress(InputError):
        flag = read_flag(value, name)
        if flag is not None:
            return flag
    raise refusal(source, f"'{name}' holds {value!r:.40}; store true or false, or 1 or 0")
