"""Which keys of an observation the head reads: as its state, as pictures, or not at all."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.flags import name_of
from smoothrl.core.protocols import Array, Message
from smoothrl.perception import images
from smoothrl.perception.observation import as_numbers, flatten, images_of, is_image
from smoothrl.perception.reduced_pictures import cameras_in, reduced_size

MAX_FEATURES = 16_384  # numbers in a base's features

_MAX_STACKED_SIZE = 4096  # numbers in a stack of vectors that still counts as state
_MIN_PICTURE_ROWS = 10  # a table with fewer is a stack of vectors
_EMBEDDING_SIZE = 65_536  # numbers that are kept of a decision's embeddings
_CLOCK_NAME = re.compile(r"stamp|(^|[._/])(clock|uptime|wall_?time|time_[nm]?s)$", re.IGNORECASE)
_EPOCH = 1e9  # seconds since 1970 are past this, and no position or speed is


@dataclass(frozen=True)
class HeadInputs:
    """What a head reads of an observation. The defaults describe a run of the first release."""

    ignore: Sequence[str] = ()  # `train.ignore`: a key, a group of keys, or KEY.INDEX
    cameras: Sequence[str] | None = None
    left_out: Sequence[str] = ()  # large arrays that are no pictures, such as depth
    embedding_size: int | None = None
    stacked: Sequence[str] = ()  # a few long vectors in one array, which are part of the state
    tasks: Mapping[str, str] = field(default_factory=dict)  # each one's prompt, in order of name
    sees: bool = False  # the head has an encoder of its own, so `model.encoder: auto` adds none
    # The cameras that the head's own encoder reads, each with the size that it is reduced to.
    # Those of a stack are KEY.0, KEY.1 and so on.
    reduced: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def choose(
        cls, observation: Mapping[str, Any], ignore: Sequence[str], trained: "HeadInputs | None"
    ) -> "HeadInputs":
        """From a first observation. A key that a trained head knows stays what it was to that."""
        for name in ignore:
            _check_ignored(name, flatten(observation))
        inputs = trained or cls(cameras=(), embedding_size=_EMBEDDING_SIZE)
        inputs = replace(inputs, ignore=list(ignore))
        if inputs.cameras is None:
            return inputs
        stacked = []
        cameras = []
        left_out = []
        for key, value in images_of(observation).items():
            if inputs.ignores(key):
                continue
            if is_stacked(value):
                stacked.append(key)
            elif key not in inputs.left_out and (key in inputs.cameras or images.is_picture(value)):
                cameras.append(key)
            else:
                left_out.append(key)
        return replace(inputs, stacked=stacked, cameras=cameras, left_out=left_out)

    @classmethod
    def read(cls, record: Message) -> "HeadInputs":
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record})

    def record(self) -> Message:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def ignores(self, key: str) -> bool:
        return bool(self.ignore) and any(_is_under(key, name) for name in self.ignore)

    def state_parts(self, observation: Mapping[str, Any]) -> dict[str, Array]:
        """Each key's numbers, in order of key."""
        parts = {}
        for key, value in flatten(observation).items():
            array = as_numbers(value)
            is_unread = key in self.left_out or self.ignores(key)
            if array is None or is_unread or (is_image(array) and key not in self.stacked):
                continue
            skipped = self._skipped.get(key)
            parts[key] = np.delete(array, skipped) if skipped else array.ravel()
        return parts

    @cached_property
    def _skipped(self) -> dict[str, list[int]]:
        """By key, its numbers that are ignored."""
        skipped: dict[str, list[int]] = {}
        for key, _, index in (name.rpartition(".") for name in self.ignore):
            if index.isdecimal():
                skipped.setdefault(key, []).append(int(index))
        return skipped

    def state(self, observation: Mapping[str, Any]) -> Array:
        """(S,). It ends with the task, one-hot."""
        if len(observation) == 1 and not (self.ignore or self.tasks):  # most simulations' form
            lone = observation.get("state")
            if type(lone) is np.ndarray and lone.ndim == 1 and lone.dtype.kind == "f":
                return lone.astype(np.float32)
        parts = list(self.state_parts(observation).values())
        if self.tasks or not parts:
            parts.append(self.one_hot(self.task_of(observation)))
        return np.concatenate(parts, dtype=np.float32)

    def one_hot(self, task: str | None) -> Array:
        return np.array([name == task for name in self.tasks], np.float32)

    def task_of(self, observation: Mapping[str, Any]) -> str | None:
        """The one that its `task` or its `prompt` names, if that is one of these."""
        return task_named(observation.get("task", observation.get("prompt")), self.tasks)

    def names(self, observation: Mapping[str, Any]) -> list[str]:
        """Of each number of the state, as `train.ignore` would name it."""
        flat = flatten(observation)
        names = []
        for key in self.state_parts(observation):
            size = np.size(flat[key])
            names += [key] if size == 1 else [f"{key}.{i}" for i in range(size)]
        return [name for name in names if name not in self.ignore] + self._task_labels

    @property
    def _task_labels(self) -> list[str]:
        return [f"task: {name}" for name in self.tasks]

    def labels(self, observation: Mapping[str, Any], declared: Sequence[str]) -> list[str]:
        """As `names`, with the robot's `state_names` for all of it, or for its `state` key."""
        names = self.names(observation)
        if len(names) == len(declared) + len(self.tasks):
            return [*declared, *self._task_labels]
        for key, value in flatten(observation).items():
            if key.rpartition(".")[2] == "state" and np.size(value) == len(declared):
                own = {f"{key}.{i}": name for i, name in enumerate(declared)}
                return [own.get(name, name) for name in names]
        return names

    def not_finite(self, observation: Mapping[str, Any]) -> str | None:
        """Says which key of the state has a NaN or an infinity, if one has."""
        with np.errstate(over="ignore"):
            for key, part in self.state_parts(observation).items():
                if not np.isfinite(part.astype(np.float32)).all():
                    return (
                        f"there is a NaN or an infinity in the robot's state, in '{key}'; replace "
                        f"it, or keep that key from the head with train.ignore=[{key}]"
                    )
        return None

    def clocks(self, observation: Mapping[str, Any]) -> list[str]:
        """The parts of the state that look like timestamps, as `train.ignore` would name them."""
        found = []
        for key in self.state_parts(observation):
            values = np.ravel(flatten(observation)[key])
            is_late = np.isfinite(values) & (values > _EPOCH)
            if _CLOCK_NAME.search(key) or (values.size == 1 and is_late.all()):
                found.append(key)
            elif is_late.sum() <= 2:  # more would be a sensor's way to say "out of range"
                found += [f"{key}.{i}" for i in np.flatnonzero(is_late)]
        return [name for name in found if name not in self.ignore]

    def sees_key(self, key: str) -> bool:
        """Whether the head's own encoder reads this camera, or any of this stack."""
        return any(_is_under(camera, key) for camera in self.reduced)

    def reduced_sizes(self, observation: Mapping[str, Any]) -> dict[str, list[int]]:
        """What `reduced` would be with all of this observation's cameras."""
        flat = flatten(observation)
        views = cameras_in({key: flat[key] for key in self.cameras or () if key in flat})
        return {camera: reduced_size(view) for camera, view in views.items()}

    def pictures(self, observation: Mapping[str, Any]) -> list[images.Pixels]:
        """For `model.encoder`. An array of several cameras or frames gives a picture for each."""
        large = {k: v for k, v in images_of(observation).items() if not self.ignores(k)}
        if self.cameras is None:
            single = (image for image in large.values() if image.ndim < 4)
            return [image for image in single if images.to_hwc(image).shape[2] in (1, 3, 4)]
        seen: list[images.Pixels] = []
        for key, value in large.items():
            if key in self.cameras:
                for picture in images.unstacked(value):
                    seen += list(picture) if images.may_be_frames(picture) else [picture]
        return [p.clip(0, 1) if p.dtype.kind == "f" and images.is_grey(p) else p for p in seen]


def task_named(text: Any, prompts: Mapping[str, str]) -> str | None:
    """The task of this name, or else the only one with this prompt."""
    said = "" if text is None else name_of(text)
    if said in prompts:
        return said
    found = [name for name, prompt in prompts.items() if prompt and prompt == said]
    return found[0] if len(found) == 1 else None


def is_stacked(array: Any) -> bool:
    """As a batch of one or a stack of frames makes of a vector."""
    return bool(
        array.ndim == 2 and len(array) < _MIN_PICTURE_ROWS and array.size <= _MAX_STACKED_SIZE
    )


def _is_under(key: str, name: str) -> bool:
    return key == name or key.startswith(f"{name}.")


def _check_ignored(name: str, flat: Mapping[str, Any]) -> None:
    """An entry of `train.ignore` must name a key, a group of keys, or one number."""
    if any(_is_under(key, name) for key in flat):
        return
    key, _, index = name.rpartition(".")
    numbers = as_numbers(flat.get(key))
    if numbers is None or is_image(numbers) or not index.isdecimal() or int(index) >= numbers.size:
        raise InputError(
            f"train.ignore: the observation has no '{name}'; give one of "
            f"{', '.join(flat)}, or one number of it as KEY.INDEX"
        )
