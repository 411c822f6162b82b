"""An observation is a dict, perhaps nested, of arrays, numbers and text."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.perception.encoded_images import EncodedImage
from smoothrl.perception.images import is_viewable, unstacked

Observation = dict[str, Any]

HISTORY = "observation_history"  # in what a base is given: its earlier observations, oldest first

_NUMBER = (int, float, np.generic)
_MAX_TABLE_SIZE = 256  # numbers in a 2-D array that is part of the state, and no grey picture


def flatten(observation: Mapping[str, Any], prefix: str = "") -> Observation:
    """{"images": {"top": x}} to {"images.top": x}, in order of key."""
    flat: Observation = {}
    for key in sorted(observation):
        value = observation[key]
        # Most values are arrays, and the test for a Mapping is slow.
        if type(value) is not np.ndarray and isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def is_image(value: Any) -> bool:
    return _is_numeric(value) and (
        value.ndim > 2 or (value.ndim == 2 and value.size > _MAX_TABLE_SIZE)
    )


def images_of(observation: Mapping[str, Any]) -> Observation:
    return {key: value for key, value in flatten(observation).items() if is_image(value)}


def views_of(observation: Mapping[str, Any]) -> Observation:
    """Each picture or depth map by itself. Those of a stack are KEY.0, KEY.1 and so on."""
    views: Observation = {}
    for key, value in flatten(observation).items():
        stack: Sequence[Any]
        if isinstance(value, EncodedImage):
            stack = value.pictures
        elif is_image(value) and is_viewable(value):
            stack = unstacked(value)
        else:
            continue
        for i, picture in enumerate(stack):
            views[f"{key}.{i}" if len(stack) > 1 else key] = picture
    return views


def map_images(
    observation: Mapping[str, Any], change: Callable[[Any], Any], spared: str | None = None
) -> Observation:
    """Keys that match the pattern `spared` stay as they are."""
    changed = dict(observation)
    for key, value in observation.items():
        if spared and re.search(spared, key):
            continue
        if isinstance(value, Mapping):
            changed[key] = map_images(value, change, spared)
        elif key == HISTORY and isinstance(value, list):
            changed[key] = [map_images(earlier, change, spared) for earlier in value]
        elif is_image(value):
            changed[key] = change(value)
    return changed


def state_of(observation: Mapping[str, Any]) -> Array:
    """(S,): every number that is not part of an image, in order of key."""
    arrays = map(as_numbers, flatten(observation).values())
    parts = [array.ravel() for array in arrays if array is not None and not is_image(array)]
    return np.concatenate([np.zeros(0, np.float32), *parts], dtype=np.float32)


def form_of(value: Any) -> str:
    """Such as "uint8 (224, 224, 3)". Values of one form can be stacked."""
    if _is_numeric(value):
        return _array_form(value.dtype, value.shape)
    return "text" if isinstance(value, str | np.ndarray) else type(value).__name__


@lru_cache(256)  # a dtype is slow to name itself, and every request asks
def _array_form(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    return f"{'float' if dtype.kind == 'f' else dtype.name} {shape}"


def forms_of(observation: Mapping[str, Any]) -> dict[str, str]:
    return {key: form_of(value) for key, value in flatten(observation).items()}


def listed(forms: Mapping[str, str]) -> str:
    """The first of these forms, for an error message."""
    return ", ".join(f"'{key}' as {form}" for key, form in list(forms.items())[:16])


def as_numbers(value: Any) -> NDArray[Any] | None:
    """An array of numbers, or a lone number as one. None for anything else."""
    array = np.asarray(value) if isinstance(value, _NUMBER) else value
    return array if _is_numeric(array) else None


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def shapes_of(
    observation: Mapping[str, Any], omits: Callable[[str], bool], at: str = ""
) -> Observation:
    """The same keys but those that it `omits`, with each array's shape in its place. Text stays."""
    shapes: Observation = {}
    for key, value in observation.items():
        if omits(at + key):
            continue
        if isinstance(value, Mapping):
            shapes[key] = shapes_of(value, omits, f"{at}{key}.")
        else:
            array = as_numbers(value)
            shapes[key] = str(value) if array is None else list(array.shape)
    return shapes
