"""Checks of the sizes and the numbers in a file, whatever its format."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.demos.dataset import Dataset, StoredEpisode, refusal
from smoothrl.demos.limits import MAX_CHUNK_BYTES, MAX_FRAMES, MAX_NUMBERS, MAX_WIDTH
from smoothrl.demos.records import Robot, Shape


def numbers_of(episode: StoredEpisode, keys: Sequence[str]) -> tuple[dict[str, Array], Array]:
    """These features and the actions, each as (T, N)."""
    length = len(episode.actions)
    if not length:
        raise refusal(episode.source, "the episode is empty; remove it")
    arrays = {}
    for key in keys:
        check_length(len(episode.arrays[key]), key, length, episode.source)
        arrays[key] = finite_rows(episode.arrays[key], key, episode.source)[:length]
    return arrays, finite_rows(episode.actions, "action", episode.source)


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


def check_frames(frames: int, where: Path | str) -> None:
    if frames > MAX_FRAMES:
        raise refusal(
            where,
            f"with it the demonstrations have {frames:,} frames and the limit is "
            f"{MAX_FRAMES:,}; use fewer episodes",
        )


def check_width(size: int, name: str, where: Path | str) -> None:
    if size > MAX_WIDTH:
        raise refusal(
            where,
            f"a frame's {name} has {size:,} numbers and the limit is {MAX_WIDTH:,}; "
            "use demonstrations of this robot, with one row for each frame",
        )


def check_numbers(dataset: Dataset, keys: Sequence[str], layout: int, earlier: int = 0) -> int:
    """How many are loaded with these features, when added to those of earlier datasets."""
    state = sum(dataset.features[key].size for key in keys)
    action = dataset.layouts[layout].feature.size
    check_width(state, "state", dataset.path)
    check_width(action, "action", dataset.path)
    count = earlier + dataset.frames * (state + action)
    if count > MAX_NUMBERS:
        raise refusal(
            dataset.path,
            f"with it the states and actions have {count:,} numbers and the limit is "
            f"{MAX_NUMBERS:,}; use fewer episodes, or leave keys out with train.ignore",
        )
    return count


def check_chunks(chunks: Shape | None, item_bytes: int, name: str, where: Path | str) -> None:
    size = math.prod(chunks or ()) * item_bytes
    if size > MAX_CHUNK_BYTES:
        raise refusal(
            where,
            f"'{name}' is compressed in chunks of {size:,} bytes and the limit is "
            f"{MAX_CHUNK_BYTES:,}; store it in smaller ones",
        )


def check_marks(shape: Shape, name: str, actions: int, source: str) -> None:
    """Of a flag or a reward, which has one value for the episode or one for each frame."""
    if math.prod(shape) != 1:
        check_length(math.prod(shape), name, actions, source)


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Arrays (T, ...) side by side."""
    if len(arrays) == 1:
        return arrays[0]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def rows_at(array: Any, rows: Sequence[int]) -> Iterator[NDArray[Any]]:
    """Increasing rows of an array in a file. Each chunk is decoded only once."""
    step = array.chunks[0] if array.chunks else 1
    first = 0
    block = np.zeros(0)
    for row in rows:
        if row >= first + len(block):
            first = row
            block = array[row : min(rows[-1] + 1, (row // step + 1) * step)]
        yield block[row - first].copy()


def text_of(value: Any) -> str | None:
    """A string, however a file has stored it."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


def far_out_of_bounds(actions: Array, robot: Robot) -> NDArray[np.bool_]:
    """A little beyond the bounds is usual: the recording was made before the robot clipped."""
    low = np.array(robot.low, float)
    high = np.array(robot.high, float)
    margin = np.maximum(high - low, 1e-4)  # a fixed dimension still has rounding
    return np.asarray((actions < low - margin) | (actions > high + margin))


def check_bounds(actions: Array, robot: Robot, source: str) -> None:
    is_far = far_out_of_bounds(actions, robot)
    if is_far.any():
        frame, column = np.argwhere(is_far)[0]
        raise refusal(
            source,
            f"the action is {actions[frame, column]:g} at frame {frame}, dimension {column}, and "
            f"the robot's range is {robot.low[column]:g} to {robot.high[column]:g}; "
            "if they are in the base's units, convert those with model.actions",
        )
