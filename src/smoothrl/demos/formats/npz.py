"""One episode in a NumPy .npz file."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from smoothrl.demos.dataset import (
    PROMPT_KEYS,
    REWARD_KEYS,
    SUCCESS_KEYS,
    Actions,
    Dataset,
    Feature,
    StoredEpisode,
    reading,
    refusal,
)
from smoothrl.demos.limits import MAX_FRAMES
from smoothrl.demos.rates import RATE_KEYS, rate_of
from smoothrl.demos.records import Shape, is_image_shape
from smoothrl.demos.values import check_frames, check_length, check_marks, text_of
from smoothrl.perception.images import Pixels

_LAYOUT = "save 'observations' as (T + 1, S) and 'actions' as (T, A)"
_MOST_MARK_BYTES = 16 * MAX_FRAMES  # of an array that only marks frames, or states a rate
# How files of several episodes mark them: once an episode, or at every frame.
_LISTS = ("episode_ends", "episode_lengths", "traj_lengths")
_NUMBERS = ("episode_index", "episode_ids")
_ENDS = ("terminals", "timeouts", "dones", "terminated", "truncated")
_STARTS = ("episode_starts", "is_first")
_MARKS = (*_LISTS, *_NUMBERS, *_ENDS, *_STARTS)


class NpzFile(Dataset):
    """Its arrays' headers are read first, so that no picture is loaded until it is needed."""

    whole_state = "observations"
    is_one_episode = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with ZipFile(path) as archive:
            self._keys = [
                name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")
            ]
            observations = self._shape(archive, "observations")
            actions = self._shape(archive, "actions")
            check_frames(max(actions[:1], default=0), path)
            rates = {
                rate_of(self._marks(archive, key), key, str(path))
                for key in RATE_KEYS
                if key in self._keys
            }
            self._check_is_one_episode(archive)
            self._cameras = self._camera_shapes(archive)
        for key, shape in (("observations", observations), ("actions", actions)):
            if not shape or is_image_shape(shape[1:]):
                raise refusal(path, f"'{key}' has shape {shape}; {_LAYOUT}")
        if len(rates) > 1:
            both = " and ".join(f"{rate:g}" for rate in sorted(rates))
            raise refusal(path, f"the rates that it states differ, at {both}; keep only one")
        check_length(observations[0], "observations", actions[0], str(path))
        self.frames = actions[0]
        self.rate = min(rates, default=None)
        self.layouts = [Actions(("actions",), Feature(actions[1:]))]
        self.features = {"observations": Feature(observations[1:])}
        for key, shape in self._cameras.items():
            self.features[key] = Feature(shape[1:], is_camera=True)

    def episodes(
        self, keys: Sequence[str], cameras: Sequence[str], layout: int = 0
    ) -> Iterator[StoredEpisode]:
        for key in cameras:
            check_length(self._cameras[key][0], key, self.frames, str(self.path))
        with reading(self.path), ZipFile(self.path) as archive:
            marks = {}
            for key in (*SUCCESS_KEYS, *REWARD_KEYS):
                if key in self._keys:
                    check_marks(self._shape(archive, key), key, self.frames, str(self.path))
                    marks[key] = self._marks(archive, key)
            episode = StoredEpisode(
                str(self.path),
                self._load(archive, "actions"),
                {key: self._load(archive, key) for key in keys},
                {key: marks[key] for key in SUCCESS_KEYS if key in marks},
                {key: partial(self._pictures, key) for key in cameras},
                prompt=self._prompt(archive),
                rewards=next((marks[key] for key in REWARD_KEYS if key in marks), None),
            )
        yield episode

    def _prompt(self, archive: ZipFile) -> str | None:
        for key in PROMPT_KEYS:
            if key in self._keys and _header(archive, key)[1].kind in "SU":
                return text_of(self._marks(archive, key))
        return None

    def _pictures(self, key: str, frames: Sequence[int]) -> Iterator[Pixels]:
        with reading(self.path), ZipFile(self.path) as archive:
            pictures = self._load(archive, key)
        for frame in frames:
            yield pictures[frame]

    def _camera_shapes(self, archive: ZipFile) -> dict[str, Shape]:
        """Of every array that holds an image for each frame."""
        shapes = {}
        for key in self._keys:
            shape, dtype = _header(archive, key)
            if not dtype.hasobject and is_image_shape(shape[1:]):
                shapes[key] = shape
        return shapes

    def _check_is_one_episode(self, archive: ZipFile) -> None:
        for key in self._keys:
            if key in _MARKS and _marks_several(key, self._marks(archive, key).ravel()):
                raise refusal(
                    self.path, f"'{key}' marks several episodes; save each in a file of its own"
                )

    def _shape(self, archive: ZipFile, key: str) -> Shape:
        if key not in self._keys:
            held = ", ".join(f"'{key}'" for key in self._keys[:16]) or "no arrays"
            raise refusal(self.path, f"it has no '{key}', but {held}; {_LAYOUT}")
        shape, dtype = _header(archive, key)
        if dtype.hasobject:
            raise refusal(
                self.path,
                f"'{key}' holds pickled Python objects, which are never loaded; "
                "save it as an array of numbers",
            )
        return shape

    def _marks(self, archive: ZipFile, key: str) -> NDArray[Any]:
        shape, dtype = _header(archive, key)
        if math.prod(shape) * dtype.itemsize > _MOST_MARK_BYTES:
            raise refusal(
                self.path, f"'{key}' has shape {shape}; store one value, or one for each frame"
            )
        return self._load(archive, key)

    def _load(self, archive: ZipFile, key: str) -> NDArray[Any]:
        self._shape(archive, key)
        with archive.open(f"{key}.npy") as file:
            return npy.read_array(file, allow_pickle=False)


def _marks_several(key: str, marks: NDArray[Any]) -> bool:
    if key in _LISTS:
        return len(marks) > 1
    if key in _NUMBERS:
        return bool((marks[1:] != marks[:-1]).any())
    is_set = marks.astype(bool)
    if key in _STARTS:
        return any(is_set[1:])
    return any(is_set[:-1] & ~is_set[1:])  # an end may stay marked to the last frame


def _header(archive: ZipFile, key: str) -> tuple[Shape, np.dtype[Any]]:
    with archive.open(f"{key}.npy") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = header(file)
    return shape, dtype
