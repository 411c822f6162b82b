"""Diffusion Policy's zarr: data/KEY with every episode in a row, and meta/episode_ends."""

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Message
from smoothrl.demos import rates, values
from smoothrl.demos.dataset import (
    REWARD_KEYS,
    SUCCESS_KEYS,
    Actions,
    Dataset,
    Feature,
    Part,
    StoredEpisode,
    joined_feature,
    library,
    listed,
    reading,
    refusal,
)
from smoothrl.demos.formats import video
from smoothrl.demos.records import Decoder, is_image_shape
from smoothrl.perception.images import Pixels

_ENDS = "meta/episode_ends"
_ACTIONS = ("action", "actions")
# An array's header names the code that decodes it, which could be pickle.
_CODECS = ("blosc", "zstd", "zlib", "gzip", "lz4", "bz2", "lzma", "delta", "shuffle")
_PICTURE_CODECS = ("imagecodecs_jpeg2k", "imagecodecs_jpegxl", "imagecodecs_jpeg")
_UMI_POSE = re.compile(r"robot(\d)_(eef_pos|eef_rot_axis_angle|gripper_width)")
_UMI_RATE = 59.94  # Hz, of its GoPro
_PUSH_T_RATE = 10.0  # Hz
_RATES = (1, 1000)  # Hz; timestamps that give any other are not in seconds
_TIMED_FRAMES = 1000  # from which the rate is taken


def is_replay_buffer(path: Path) -> bool:
    return (path / _ENDS).is_dir() or (path.name.lower().endswith(".zarr.zip") and path.is_file())


class ReplayBuffer(Dataset):
    """A folder or a .zarr.zip. Cameras may lie beside it, in videos/EPISODE/CAMERA.mp4."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._zarr = library("zarr", path)
        self._store: Any = str(path)
        self._prefix = ""
        if path.is_dir():
            self._survey(path)
        else:
            with zipfile.ZipFile(path) as archive:
                self._store = self._zarr.storage.ZipStore(path, mode="r")
                # A folder that was zipped has its own name at the top.
                inside = (name for name in archive.namelist() if f"{_ENDS}/" in name)
                self._prefix = next(inside, "").partition(_ENDS)[0]
                self._survey(zipfile.Path(archive, self._prefix))

        self.features = {
            key: Feature(array.shape[1:], is_image_shape(array.shape[1:]))
            for key, array in self._arrays.items()
            if key not in (*_ACTIONS, *SUCCESS_KEYS, *REWARD_KEYS)
        }
        self.layouts = [self._layout()]
        self._videos: dict[str, str] = {}  # each camera's file name
        if path.name == "replay_buffer.zarr":
            self._add_videos()
        if self.rate is None and "timestamp" in self._arrays:
            self._take_rate(self._array("timestamp")[:_TIMED_FRAMES].ravel())
        if {"keypoint", "n_contacts", "state"} <= self.features.keys():  # Push-T
            self.parts["agent_pos"] = Part("state", range(2))
            self.usual_rate = _PUSH_T_RATE

    def episodes(
        self, keys: Sequence[str], cameras: Sequence[str], layout: int = 0
    ) -> Iterator[StoredEpisode]:
        commands = self.layouts[layout].keys
        marks = [key for key in (*SUCCESS_KEYS, *REWARD_KEYS) if key in self._arrays]
        with reading(self.path):
            for key in marks:
                values.check_marks(self._arrays[key].shape, key, self.frames, str(self.path))
            for key in (*commands, *keys, *cameras):
                if key not in self._videos:
                    self._check_whole(key)
            columns = {key: self._array(key)[: self.frames] for key in (*commands, *keys, *marks)}
        for index, (start, end) in enumerate(pairwise([0, *self._ends])):
            own = {key: column[start:end] for key, column in columns.items()}
            actions = values.joined([own[key] for key in commands])
            if commands[0] not in _ACTIONS:  # the next pose is the target
                actions = np.concatenate([actions[1:], actions[-1:]])
            yield StoredEpisode(
                f"{self.path}, episode {index}",
                actions,
                {key: own[key] for key in keys},
                {key: own[key] for key in SUCCESS_KEYS if key in own},
                {key: self._decoder(key, index, start, end) for key in cameras},
                rewards=next((own[key] for key in REWARD_KEYS if key in own), None),
            )

    def _survey(self, root: Path | zipfile.Path) -> None:
        ends = self._open(root, _ENDS)
        if ends is None or not (root / "data").is_dir():
            raise refusal(self.path, f"it has no {_ENDS} or no data; give Diffusion Policy's zarr")
        values.check_frames(int(ends.size), self.path)
        values.check_chunks(ends.chunks, ends.dtype.itemsize, _ENDS, self.path)
        self._ends = [int(end) for end in ends[:]]
        if not self._ends:
            raise refusal(self.path, "it holds no episodes; record some")
        if any(start >= end for start, end in pairwise([0, *self._ends])):
            raise refusal(self.path, f"{_ENDS} does not increase; copy or write it again")
        self.frames = self._ends[-1]
        values.check_frames(self.frames, self.path)
        self._arrays = dict(self._arrays_in(root, "data"))

        attributes = _json(root / ".zattrs") or _json(root / "zarr.json").get("attributes", {})
        rates.take_stated(self, attributes)

    def _arrays_in(self, root: Path | zipfile.Path, place: str) -> Iterator[tuple[str, Any]]:
        folders = sorted(each.name for each in (root / place).iterdir() if each.is_dir())
        for member in (f"{place}/{name}" for name in folders):
            kind = _json(root / member / "zarr.json").get("node_type")
            if kind == "group" or (root / member / ".zgroup").exists():
                yield from self._arrays_in(root, member)
                continue
            array = self._open(root, member)
            if array is not None and array.shape and array.dtype.kind in "biuf":
                yield member.removeprefix("data/"), array

    def _open(self, root: Path | zipfile.Path, place: str) -> Any:
        """None if it is no array, or one of Python objects."""
        header = _json(root / place / ".zarray")
        if header.get("dtype") == "|O" or not (header or (root / place / "zarr.json").exists()):
            return None
        codecs = [header.get("compressor"), *(header.get("filters") or ())]
        for name in (codec["id"] for codec in codecs if codec):
            if name in _PICTURE_CODECS:
                library("imagecodecs.numcodecs", self.path).register_codecs(verbose=False)
            elif name not in _CODECS:
                raise refusal(
                    self.path,
                    f"'{place}' is encoded with '{name}', which is never run; "
                    "store it with Blosc, as Diffusion Policy does",
                )
        return self._zarr.open_array(self._store, mode="r", path=self._prefix + place)

    def _layout(self) -> Actions:
        keys = [key for key in _ACTIONS if key in self._arrays][:1]
        doubt = ""
        if not keys:  # UMI's gripper is held by hand, so nothing was commanded
            keys = sorted(key for key in self._arrays if _UMI_POSE.fullmatch(key))
            doubt = "it has no 'action', so each frame's is the pose at the next frame"
            self.usual_rate = _UMI_RATE
        if not keys:
            raise refusal(
                self.path,
                f"it has no 'action', but {listed(list(self._arrays)) or 'no arrays'}; "
                "use demonstrations that have the robot's commands",
            )
        feature = joined_feature([Feature(self._arrays[key].shape[1:]) for key in keys])
        return Actions(tuple(keys), feature, doubt=doubt)

    def _add_videos(self) -> None:
        for file in sorted((self.path.parent / "videos" / "0").glob("*.mp4")):
            key = f"camera_{file.stem}"
            if key not in self.features:
                self._videos[key] = file.name
                self.features[key] = Feature(video.picture_shape(file), is_camera=True)

    def _take_rate(self, times: NDArray[Any]) -> None:
        period = rates.period_of(times)
        if period and _RATES[0] <= round(1 / period, 2) <= _RATES[1]:
            self.rate = round(1 / period, 2)

    def _array(self, key: str) -> Any:
        array = self._arrays[key]
        values.check_chunks(array.chunks, array.dtype.itemsize, key, self.path)
        return array

    def _check_whole(self, key: str) -> None:
        array = self._array(key)
        if array.shape[0] < self.frames:
            raise refusal(
                self.path,
                f"'{key}' has {array.shape[0]} frames and {_ENDS} counts {self.frames}; "
                "copy or write it again",
            )
        if array.shape[0] > self.frames:
            self.doubt(f"the frames after its last episode's end at {self.frames} are left out")
        # Zarr need not store a chunk that is all 0, so a lost one is no error to it.
        if absent := array.nchunks - array.nchunks_initialized:
            self.doubt(
                f"{absent} of the {array.nchunks} chunks of '{key}' are absent, and are read as "
                f"{array.fill_value}; if it was not all copied, copy it again"
            )

    def _decoder(self, key: str, index: int, start: int, end: int) -> Decoder:
        if key not in self._videos:
            return partial(self._pictures, key, start)
        file = self.path.parent / "videos" / str(index) / self._videos[key]
        if not file.is_file():
            raise refusal(file, "the file is missing; copy the dataset again")
        if self.rate is None:
            raise refusal(self.path, "it has no 'timestamp' to align its videos by; copy it again")
        return video.of_episode(file, end - start, self.rate)

    def _pictures(self, key: str, start: int, frames: Sequence[int]) -> Iterator[Pixels]:
        with reading(self.path):
            yield from values.rows_at(self._array(key), [start + frame for frame in frames])


def _json(file: Path | zipfile.Path) -> Message:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
