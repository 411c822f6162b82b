"""Whether an observation suits a base, and whose fault it is when the base fails on one."""

from typing import Any

import numpy as np

from smoothrl.core.errors import RequestError, SmoothRLError, describe
from smoothrl.core.protocols import Message
from smoothrl.perception import images
from smoothrl.perception.observation import Observation, as_numbers, flatten, form_of, listed

Forms = dict[str, str]  # each key of an observation, with its type and shape in words

_OCCASIONAL_KEYS = ("committed_actions", "noise")  # a good request may lack them


def check_inputs(obs: Observation, declared: Message) -> None:
    """`declared` has the shape, and perhaps the dtype, of each key that the base needs."""
    if not declared:
        return
    flat = flatten(obs)
    for key, expected in declared.items():
        if flat.get(key) is None:
            raise RequestError(
                f"the base needs '{key}', and the observation has "
                f"{', '.join(list(flat)[:16]) or 'nothing'}; map it in model.inputs"
            )
        _check_input(key, flat[key], tuple(expected["shape"]), expected.get("dtype"))


def _check_input(key: str, value: Any, shape: tuple[int, ...], dtype: str | None) -> None:
    array = as_numbers(value)
    if array is not None:
        dtype_fits = not dtype or (dtype == "uint8") == (array.dtype == np.uint8)
        if array.shape == shape and dtype_fits:
            return
        value = array
    problem = f"'{key}' is {form_of(value)}, and the base takes {dtype or 'shape'} {shape}"
    if len(shape) == 3:
        problem += f"; in model.inputs, give it {_image_settings(shape, dtype)}"
    raise RequestError(problem)


def _image_settings(shape: tuple[int, ...], dtype: str | None) -> str:
    if images.is_chw(np.broadcast_to(0, shape)):
        settings = f"size: {list(shape[1:])}, layout: chw"
    else:
        settings = f"size: {list(shape[:2])}, layout: hwc"
    if dtype:
        settings += f", dtype: {dtype}"
    return settings


def blame(error: Exception, given: Forms, worked_with: Forms | None) -> SmoothRLError:
    """A request is at fault if it differs from one that worked, or if none has."""
    failed = f"the base failed: {describe(error)}"
    if worked_with is None:
        return RequestError(f"{failed}; it was given {listed(given) or 'an empty observation'}")
    comes_and_goes = ("prompt", *_OCCASIONAL_KEYS)  # so these are the last to be blamed
    for key in sorted(worked_with | given, key=lambda key: key in comes_and_goes):
        if key in _OCCASIONAL_KEYS and key not in given:
            continue
        found = given.get(key, "absent")
        expected = worked_with.get(key, "absent")
        if found != expected:
            return RequestError(
                f"'{key}' is {found}, where the base has taken {expected}; {failed}"
            )
    return SmoothRLError(failed)
