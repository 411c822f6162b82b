"""GR00T's modality config, and the way between its modalities and a robot's keys."""

import re
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, model_validator

from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.protocols import Array, Message
from smoothrl.perception import images
from smoothrl.perception.observation import (
    HISTORY,
    Observation,
    as_numbers,
    flatten,
    form_of,
    forms_of,
    is_image,
    listed,
)

_INPUTS = ("video", "state", "language")
_INSTRUCTIONS: tuple[str, ...] = ("prompt", "task")


class Modality(BaseModel):
    """One kind of input or output: its keys, and its frames relative to the present one."""

    modality_keys: list[str] = []
    delta_indices: Annotated[list[Annotated[int, Field(le=10_000)]], Field(min_length=1)] = [0]


class Modalities(BaseModel):
    """Keys are known here by their flat names, such as video.front. Language has no prefix."""

    video: Modality = Modality()
    state: Modality = Modality()
    language: Modality = Modality()
    action: Modality

    @model_validator(mode="after")
    def _makes_a_chunk(self) -> "Modalities":
        frames = self.action.delta_indices
        if not self.action.modality_keys or frames[-1] < 0:
            raise ValueError("it names no action for a frame to come")
        if any(earlier >= later for earlier, later in pairwise(frames)):
            raise ValueError("the action's delta_indices do not rise")
        return self

    def names(self, kind: str) -> dict[str, str]:
        """Each key by its flat name. N1.5's have their prefix already."""
        prefix = "" if kind == "language" else f"{kind}."
        return {prefix + key.removeprefix(prefix): key for key in getattr(self, kind).modality_keys}

    @property
    def inputs(self) -> dict[str, str]:
        """The kind of each."""
        return {name: kind for kind in _INPUTS for name in self.names(kind)}

    @property
    def observation_delta_indices(self) -> list[int]:
        read = [each for each in (self.video, self.state) if each.modality_keys]
        return sorted({0, *(index for each in read for index in each.delta_indices)})

    @property
    def identity(self) -> Message:
        """All that the server tells of its model."""
        told = {kind: list(self.names(kind)) for kind in (*_INPUTS, "action")}
        identity = {f"{kind} keys": ", ".join(names) or "none" for kind, names in told.items()}
        for kind in ("video", "state", "action"):
            identity[f"{kind} delta_indices"] = str(getattr(self, kind).delta_indices)
        return identity

    def check_mapped(self, names: list[str]) -> None:
        """The keys of `model.inputs`."""
        if unknown := [name for name in names if name not in (*self.inputs, "prompt")]:
            raise InputError(
                f"model.inputs.{unknown[0]} is none of the server's modalities, which are "
                f"{', '.join(self.inputs)}"
            )

    def sources(self, flat: Observation) -> dict[str, str]:
        """The observation's key for each input: its full name, or else its name alone."""
        found = {}
        for name, kind in self.inputs.items():
            if name in flat:
                keys = [name]
            elif kind == "language":
                keys = [key for key in _INSTRUCTIONS if key in flat][:1]
            else:
                ending = rf"(^|[./]){re.escape(name.partition('.')[2])}$"
                keys = [key for key in flat if re.search(ending, key)]
                keys = [key for key in keys if is_image(flat[key]) == (kind == "video")]
            if len(keys) != 1:
                raise RequestError(self._unmatched(name, keys, flat))
            found[name] = keys[0]
        return found

    def frame(self, obs: Observation) -> Observation:
        """Video as uint8 (h, w, 3), state as float32 (D,), and language as text."""
        flat = flatten(obs)
        kinds = self.inputs
        return {
            name: _converted(flat[key], kinds[name], f"'{key}', for the server's {name},")
            for name, key in self.sources(flat).items()
        }

    def stacked(self, batch: list[Observation], is_flat: bool) -> Message:
        """Frames, each with its history, to arrays (B, T, ...). Text is (B,) if flat, or (B, 1)."""
        earlier = [index for index in self.observation_delta_indices if index]
        frames = [dict(zip(earlier, obs.get(HISTORY, ()), strict=True)) | {0: obs} for obs in batch]
        nested: Message = {kind: {} for kind in _INPUTS}
        flat: Message = {}
        for kind in ("video", "state"):
            indices = getattr(self, kind).delta_indices
            for name, key in self.names(kind).items():
                flat[name] = np.array([[at[index][name] for index in indices] for at in frames])
                nested[kind][key] = flat[name]
        for name in self.names("language"):
            flat[name] = [obs[name] for obs in batch]
            nested["language"][name] = [[text] for text in flat[name]]
        return flat if is_flat else nested

    def chunks(self, actions: Any, count: int) -> tuple[Array, str]:
        """(count, H, A), with a row for every frame from 0, and what its columns are."""
        frames = self.action.delta_indices
        layout = []
        parts: list[Array] = []
        if not isinstance(actions, dict):
            actions = {}
        for name, key in self.names("action").items():
            value = actions.get(name, actions.get(key))
            part = as_numbers(value)
            if part is None or part.ndim != 3 or part.shape[:2] != (count, len(frames)):
                raise RequestError(
                    f"the server's {name} is {'missing' if value is None else form_of(value)}, "
                    f"where its modality config promises ({count}, {len(frames)}, size)"
                )
            start = sum(each.shape[2] for each in parts)
            layout.append(f"{name} {list(range(start, start + part.shape[2]))}")
            parts.append(part)
        rows = np.searchsorted(frames, np.arange(frames[-1] + 1))
        return np.concatenate(parts, axis=2)[:, rows], ", ".join(layout)

    def _unmatched(self, name: str, keys: list[str], flat: Observation) -> str:
        if keys:
            return f"the server's {name} could be {' or '.join(keys)}; choose in model.inputs"
        if self.inputs[name] == "language":
            return f"the server needs an instruction for {name}; set environment.prompt"
        return (
            f"the server needs {name}, and the observation has "
            f"{listed(forms_of(flat)) or 'nothing'}; map it in model.inputs. The server's "
            f"modalities are {', '.join(self.inputs)}"
        )


def _converted(value: Any, kind: str, what: str) -> Any:
    if kind == "language" and isinstance(value, str):
        return str(value)
    if kind == "state" and as_numbers(value) is not None and not is_image(value):
        return np.ravel(value).astype(np.float32)
    if kind == "video" and is_image(value) and value.ndim < 4 and images.is_viewable(value):
        try:
            return images.to_rgb(value)
        except ValueError as error:
            raise RequestError(f"{what} is no usable image: {error}") from None
    needed = {"language": "text", "state": "a vector", "video": "one image"}[kind]
    raise RequestError(f"{what} must be {needed}, not {form_of(value)}")
