"""One episode in a NumPy .npz file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from numpy.lib import format as npy
from numpy.typing import NDArray

from smoothrl.demos.dataset import SUCCESS_KEYS, Dataset, Feature, StoredEpisode, reading, refusal
from smoothrl.demos.records import Shape, is_image_shape
from smoothrl.demos.values import check_length, rate_of
from smoothrl.perception.images import Pixels

_LAYOUT = "save 'observations' as (T + 1, S) and 'actions' as (T, A)"
_RATES = ("fps", "control_hz", "hz")
# How files of several episodes mark them: once an episode, or at every frame.
_LISTS = ("episode_ends", "episode_lengths", "traj_lengths")
_NUMBERS = ("episode_index", "episode_ids")
_ENDS = ("terminals", "timeouts", "dones", "terminated", "truncated")
_STARTS = ("episode_starts", "is_first")
_MARKS = (*_LISTS, *_NUMBERS, *_ENDS, *_STARTS)


class NpzFile(Dataset):
    """Its arrays' headers are read first, so that no picture is loaded until it is needed."""

    whole_state = "observations"

    def __init__(self, path: Path) -> None:
        self.path = path
        with ZipFile(path) as archive:
            self._keys = [
                name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")
            ]
            observations = self._shape(archive, "observations")
            actions = self._shape(archive, "actions")
            rates = {
                rate_of(self._load(archive, key), key, str(path))
                for key in _RATES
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
        self.action = Feature(actions[1:])
        self.features = {"observations": Feature(observations[1:])}
        for key, shape in self._cameras.items():
            self.features[key] = Feature(shape[1:], is_camera=True)

    def episodes(self, keys: Sequence[str], cameras: Sequence[str]) -> Iterator[StoredEpisode]:
        for key in cameras:
            check_length(self._cameras[key][0], key, self.frames, str(self.path))
        with reading(self.path), ZipFile(self.path) as archive:
            episode = StoredEpisode(
                str(self.path),
                self._load(archive, "actions"),
                {key: self._load(archive, key) for key in keys},
                {key: self._load(archive, key) for key in SUCCESS_KEYS if key in self._keys},
                {key: partial(self._pictures, key) for key in cameras},
            )
        yield episode

    def _pictures(self, key: str, frames: Sequence[int]) -> Iterator[Pixels]:
        with reading(self.path), ZipFile(self.path) as archive:
            pictures = self._load(archive, key)
        for frame in frames:
            yield pictures[frame]

    def _camera_shapes(self, archive: ZipFile) -> dict[str, Shape]:
        """Of every array that holds an image for each frame."""
        shapes = {}
        for key in self._keys:
            shape, is_pickled = _header(archive, key)
            if not is_pickled and is_image_shape(shape[1:]):
                shapes[key] = shape
        return shapes

    def _check_is_one_episode(self, archive: ZipFile) -> None:
        for key in self._keys:
            if key in _MARKS and _marks_several(key, self._load(archive, key).ravel()):
                raise refusal(
                    self.path, f"'{key}' marks several episodes; save each in a file of its own"
                )

    def _shape(self, archive: ZipFile, key: str) -> Shape:
        if key not in self._keys:
            held = ", ".join(f"'{key}'" for key in self._keys[:16]) or "no arrays"
            raise refusal(self.path, f"it has no '{key}', but {held}; {_LAYOUT}")
        shape, is_pickled = _header(archive, key)
        if is_pickled:
            raise refusal(
                self.path,
                f"'{key}' holds pickled Python objects, which are never loaded; "
                "save it as an array of numbers",
            )
        return shape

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


def _header(archive: ZipFile, key: str) -> tuple[Shape, bool]:
    """An array's shape, and whether it is pickled."""
    with archive.open(f"{key}.npy") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = header(file)
    return shape, dtype.hasobject
