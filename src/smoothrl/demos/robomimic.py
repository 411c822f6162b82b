"""An HDF5 file in robomimic's layout: data/demo_N/{obs/KEY, actions, rewards, dones, states}."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from smoothrl.demos.dataset import (
    SUCCESS_KEYS,
    Dataset,
    Feature,
    StoredEpisode,
    library,
    reading,
    refusal,
)
from smoothrl.demos.records import is_image_shape
from smoothrl.demos.values import check_length, finite_rows, rate_of
from smoothrl.perception.images import Pixels

_LAYOUT = "write it in robomimic's layout, with data/demo_0/actions and data/demo_0/obs/KEY"


class RobomimicFile(Dataset):
    """Many episodes in one file. The first says which keys all of them have."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._h5py = library("h5py", path)
        with self._h5py.File(path, "r") as file:
            data = self._member(file, "data")
            names = [name for name in data if re.fullmatch(r"demo_\d+", name)]
            if not names:
                raise refusal(path, f"it holds no episodes; {_LAYOUT}")
            self._demos = sorted(names, key=lambda name: int(name.removeprefix("demo_")))
            self.frames = sum(len(self._member(data, f"{name}/actions")) for name in names)
            first = data[self._demos[0]]
            self._places = dict(self._observations(first, "obs")) if "obs" in first else {}
            if "states" in first and first["states"].size:  # it is empty without a simulator
                self._places.setdefault("states", "states")
            shapes = {key: first[place].shape[1:] for key, place in self._places.items()}
            self.action = Feature(first["actions"].shape[1:])
            arguments = json.loads(data.attrs.get("env_args") or "{}")
        self.features = {key: Feature(s, is_image_shape(s)) for key, s in shapes.items()}
        settings = {**arguments, **(arguments.get("env_kwargs") or {})}
        rate = settings.get("control_freq")
        self.rate = None if rate is None else rate_of(rate, "control_freq", str(path))
        self._is_shaped = settings.get("reward_shaping") is True

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        keys = [key for key, feature in self.features.items() if not feature.is_camera]
        if "state" in keys:
            return [[("state",)]]
        observed: list[tuple[str, ...]] = [(key,) for key in keys if key != "states"]
        if "states" in keys:
            return [observed, [("states",)]]
        return [observed] if observed else []

    def episodes(self, keys: Sequence[str], cameras: Sequence[str]) -> Iterator[StoredEpisode]:
        with reading(self.path), self._h5py.File(self.path, "r") as file:
            demos = [self._member(file, f"data/{name}") for name in self._demos]
            for demo, reached in zip(demos, self._reached(demos), strict=True):
                actions = self._array(demo, "actions", self.action)
                arrays = {
                    key: self._array(demo, self._places[key], self.features[key])
                    for key in (*keys, *cameras)
                }
                flags = {key: demo.attrs[key] for key in SUCCESS_KEYS if key in demo.attrs}
                flags |= {key: self._member(demo, key)[()] for key in SUCCESS_KEYS if key in demo}
                yield StoredEpisode(
                    self._source(demo),
                    actions[()],
                    {key: arrays[key][()] for key in keys},
                    flags or {"rewards": reached},
                    {key: partial(self._pictures, arrays[key].name) for key in cameras},
                )

    def _reached(self, demos: Sequence[Any]) -> list[bool]:
        """Sparse rewards are 1 at success. All zeros are a placeholder, and say nothing.

        Nor does `dones`, which may be 1 at the end of every episode.
        """
        is_sparse = not self._is_shaped
        reached = {}
        for demo in demos:
            if "dones" in demo:
                self._array(demo, "dones")
            if "rewards" in demo:
                rewards = self._array(demo, "rewards")[()]
                rewards = finite_rows(rewards, "rewards", self._source(demo))
                if not np.isin(rewards, (0, 1)).all():
                    is_sparse = False
                reached[demo.name] = bool(rewards.any())
        if not (is_sparse and any(reached.values())):
            reached = {}
        return [reached.get(demo.name, True) for demo in demos]

    def _pictures(self, place: str, frames: Sequence[int]) -> Iterator[Pixels]:
        with reading(self.path), self._h5py.File(self.path, "r") as file:
            pictures = self._member(file, place)
            for frame in frames:
                yield pictures[frame]

    def _observations(self, demo: Any, place: str) -> Iterator[tuple[str, str]]:
        """Each key, and where an episode has it."""
        member = self._member(demo, place)
        if isinstance(member, self._h5py.Group):
            for name in member:
                yield from self._observations(demo, f"{place}/{name}")
        elif member.shape and member.dtype.kind in "biuf":
            yield place.removeprefix("obs/"), place

    def _array(self, demo: Any, place: str, first: Feature | None = None) -> Any:
        array = self._member(demo, place)
        source = self._source(demo)
        check_length(len(array), place, len(demo["actions"]), source)
        if first and array.shape[1:] != first.shape:
            raise refusal(
                source,
                f"a frame of '{place}' has shape {array.shape[1:]}, and {first.shape} in "
                f"{self._demos[0]}; keep the episodes of one robot in a file",
            )
        return array

    def _member(self, group: Any, place: str) -> Any:
        name = f"{group.name}/{place}".lstrip("/")
        if place not in group:
            raise refusal(self.path, f"it has no '{name}'; {_LAYOUT}")
        member = group[place]
        is_array = isinstance(member, self._h5py.Dataset)
        is_stored_elsewhere = is_array and (member.is_virtual or member.external)
        if member.id.fileno != group.id.fileno or is_stored_elsewhere:
            raise refusal(self.path, f"'{name}' is a link to another file; copy the data into it")
        return member

    def _source(self, demo: Any) -> str:
        return f"{self.path}, {demo.name.rpartition('/')[2]}"
