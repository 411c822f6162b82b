"""Reading a yes or a no from what somebody else's code reports, without going by truthiness."""

from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError

_MEANINGS: dict[Any, bool] = {
    **dict.fromkeys((True, "true", "yes", "1", "success", "succeeded"), True),
    **dict.fromkeys((False, "false", "no", "0", "failure", "failed"), False),
}


def read_flag(value: Any, what: str) -> bool | None:
    """None where nothing was reported. `what` names the value, for the error."""
    if value is None or isinstance(value, bool):
        return value
    meanings = _meanings(value)
    if len(meanings) == 1 and None not in meanings:
        return meanings.pop()
    fix = "report true or false, or 1 or 0"
    if isinstance(value, Mapping):
        fix += ", or name one of its entries as environment.success_key=KEY.ENTRY"
    raise InputError(f"{what} is {' '.join(repr(value).split())[:80]}; {fix}")


def name_of(key: Any) -> str:
    """A dict's key as text. An Enum's member goes by its value, if that is text."""
    if isinstance(key, Enum):
        return key.value if isinstance(key.value, str) else key.name.lower()
    return str(key)


def _meanings(value: Any) -> set[bool | None]:
    """Of each of its parts, with None for one that has no meaning."""
    if isinstance(value, Mapping):
        named = {name_of(key): part for key, part in value.items()}
        # In robomimic, the other entries are stages on the way to `task`.
        parts = [named["task"]] if "task" in named else named.values()
        return {meaning for part in parts for meaning in _meanings(part)}
    if isinstance(value, Enum):  # whose number says nothing
        return {_MEANINGS.get(value.name.lower())}
    if isinstance(value, str | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        return {_MEANINGS.get(text.strip().lower())}
    with suppress(ValueError, TypeError):
        array = np.asarray(value.tolist() if hasattr(value, "tolist") else value)
        if array.dtype.kind in "biuf":
            return {_MEANINGS.get(number) for number in array.ravel().tolist()}
    return {None}
