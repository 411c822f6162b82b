"""What the layouts of HDF5 share: episodes that are groups of arrays, with a row for each frame."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from smoothrl.demos import rates, values
from smoothrl.demos.dataset import (
    PROMPT_KEYS,
    REWARD_KEYS,
    SUCCESS_KEYS,
    Actions,
    Controller,
    Dataset,
    Feature,
    StoredEpisode,
    joined_feature,
    library,
    listed,
    reading,
    refusal,
)
from smoothrl.demos.limits import MAX_PICTURE_SIZE
from smoothrl.demos.records import is_image_shape
from smoothrl.perception.images import Pixels, swap_red_and_blue

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")  # of JPEG and PNG
_FLAGS = (*SUCCESS_KEYS, *(f"infos/{key}" for key in SUCCESS_KEYS))


class Hdf5File(Dataset):
    """The first episode says which keys all of them have."""

    action_key = "actions"
    observation_key = "obs"
    is_encoded_by_opencv = False  # which takes its input for BGR, whatever it is

    def __init__(self, path: Path, file: Any, groups: Sequence[str]) -> None:
        """`file` is open, and `groups` are the places of its episodes."""
        super().__init__(path)
        self._h5py = library("h5py", path)
        # Isaac Lab also stores an episode that was reset before its first step.
        self._groups = [name for name in groups if self.action_key in self._member(file, name)]
        if not self._groups:
            raise refusal(path, "it holds no episodes with actions; record some")
        if len(self._groups) < len(groups):
            count = len(groups) - len(self._groups)
            self.doubt(f"{count} of its episodes have no actions, and are left out")
        self.frames = sum(len(self._member(file[name], self.action_key)) for name in self._groups)
        values.check_frames(self.frames, path)

        first = file[self._groups[0]]
        self.layouts = [self._layout(first, [self.action_key])]
        self.features = {}
        self._places: dict[str, str] = {}
        self._encoded: set[str] = set()  # the cameras whose pictures are JPEG or PNG
        if self.observation_key in first:
            self._add_features(first, self.observation_key)
        rates.take_stated(self, file.attrs)
        self._prompt = _prompt_in(file.attrs)

    def episodes(
        self, keys: Sequence[str], cameras: Sequence[str], layout: int = 0
    ) -> Iterator[StoredEpisode]:
        with reading(self.path), self._h5py.File(self.path, "r") as file:
            first = file[self._groups[0]]
            for name in self._groups:
                group = self._member(file, name)
                commands = [self._array(group, key, first) for key in self.layouts[layout].keys]
                arrays = {
                    key: self._array(group, self._places[key], first) for key in (*keys, *cameras)
                }
                flags = {key: group.attrs[key] for key in SUCCESS_KEYS if key in group.attrs}
                flags |= {key: self._marks(group, key) for key in _FLAGS if key in group}
                rewards = [self._marks(group, key) for key in REWARD_KEYS if key in group]
                yield StoredEpisode(
                    self._source(group),
                    values.joined([command[()] for command in commands]),
                    {key: arrays[key][()] for key in keys},
                    flags,
                    {key: partial(self._pictures, key, arrays[key].name) for key in cameras},
                    prompt=self._prompt_of(group),
                    rewards=rewards[0] if rewards else None,
                )

    def _prompt_of(self, group: Any) -> str | None:
        return _prompt_in(group.attrs) or self._prompt

    def _layout(
        self, first: Any, keys: Sequence[str], controller: Controller | None = None, doubt: str = ""
    ) -> Actions:
        features = [Feature(self._member(first, key).shape[1:]) for key in keys]
        return Actions(tuple(keys), joined_feature(features), controller, doubt=doubt)

    def _add_features(self, first: Any, place: str) -> None:
        member = self._member(first, place)
        if isinstance(member, self._h5py.Group):
            for name in member:
                self._add_features(first, f"{place}/{name}")
            return
        if not member.shape or not member.shape[0]:
            return
        key = place.removeprefix(f"{self.observation_key}/")
        if data := self._first_picture(member):
            with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
                shape = (image.height, image.width, len(image.getbands()))
            self._encoded.add(key)
        elif member.dtype.kind in "biuf":
            shape = member.shape[1:]
        else:
            return
        self._places[key] = place
        self.features[key] = Feature(shape, is_image_shape(shape))

    def _first_picture(self, array: Any) -> bytes | None:
        """If each row is a compressed picture: as a string, or as bytes that may be padded."""
        is_string = array.ndim == 1 and array.dtype.kind in "SOV"
        is_padded = array.ndim == 2 and array.dtype == np.uint8
        if not (is_string or is_padded) or array.nbytes // len(array) > MAX_PICTURE_SIZE:
            return None
        values.check_chunks(array.chunks, array.dtype.itemsize, array.name, self.path)
        data = bytes(array[0])
        return data if data.startswith(_SIGNATURES) else None

    def _pictures(self, key: str, place: str, frames: Sequence[int]) -> Iterator[Pixels]:
        with reading(self.path), self._h5py.File(self.path, "r") as file:
            pictures = self._member(file, place)
            if key in self._encoded:
                yield from (self._decoded(bytes(pictures[frame])) for frame in frames)
            else:
                yield from values.rows_at(pictures, frames)

    def _decoded(self, data: bytes) -> Pixels:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
            pixels = np.array(image)
        return swap_red_and_blue(pixels) if self.is_encoded_by_opencv else pixels

    def _array(self, group: Any, place: str, first: Any) -> Any:
        """Checked from its header, and not loaded."""
        array = self._member(group, place)
        source = self._source(group)
        values.check_length(len(array), place, len(group[self.action_key]), source)
        is_encoded = place.removeprefix(f"{self.observation_key}/") in self._encoded
        usual = first[place].shape[1:]
        if not is_encoded and array.shape[1:] != usual:
            raise refusal(
                source,
                f"a frame of '{place}' has shape {array.shape[1:]}, and {usual} in "
                f"{first.name.rpartition('/')[2]}; keep the episodes of one robot in a file",
            )
        values.check_chunks(array.chunks, array.dtype.itemsize, place, source)
        if array.size and not array.id.get_storage_size():
            raise refusal(
                source,
                f"'{place}' was declared and never written, as when a recorder is stopped while "
                "it saves; remove this episode",
            )
        return array

    def _marks(self, group: Any, place: str) -> Any:
        array = self._member(group, place)
        source = self._source(group)
        values.check_marks(array.shape, place, len(group[self.action_key]), source)
        values.check_chunks(array.chunks or array.shape, array.dtype.itemsize, place, source)
        return array[()]

    def _member(self, group: Any, place: str) -> Any:
        name = f"{group.name}/{place}".lstrip("/")
        if place not in group:
            raise refusal(
                self.path,
                f"it has no '{name}', but {listed(list(group)) or 'nothing'} there; "
                "keep the episodes of one robot in a file",
            )
        member = group[place]
        is_array = isinstance(member, self._h5py.Dataset)
        is_stored_elsewhere = is_array and (member.is_virtual or member.external)
        if member.id.fileno != group.id.fileno or is_stored_elsewhere:
            raise refusal(self.path, f"'{name}' is a link to another file; copy the data into it")
        return member

    def _source(self, group: Any) -> str:
        name = group.name.rpartition("/")[2]
        return f"{self.path}, {name}" if name else str(self.path)


def _prompt_in(attributes: Mapping[str, Any]) -> str | None:
    return next((values.text_of(attributes[key]) for key in PROMPT_KEYS if key in attributes), None)
