"""The `info` dict of a robot's reset or step."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.flags import name_of, read_flag

SUCCESS_KEYS = ("is_success", "success")


def by_name(info: Any) -> dict[str, Any]:
    if not (type(info) is dict or isinstance(info, Mapping)):
        return {}
    return {key if type(key) is str else name_of(key): value for key, value in info.items()}


def flag(info: Mapping[str, Any], key: str) -> bool:
    value = info.get(key)
    if value is None or type(value) is bool:
        return bool(value)
    if key == "emergency":
        with suppress(InputError):
            return bool(read_flag(value, key))
        return bool(value if isinstance(value, str) else np.any(value))  # its reason, or a code
    return bool(read_flag(value, f"the robot's info['{key}']"))


def success_in(info: Mapping[str, Any], stated_key: str | None) -> bool | None:
    keys = (stated_key,) if stated_key else SUCCESS_KEYS
    for key in keys:
        value = _find(info, key)
        if value is not None:
            return read_flag(value, f"the robot's info['{key}']")
    return None


def _find(info: Mapping[str, Any], key: str) -> Any:
    """A dot may be part of a key, or lead into a dict."""
    if "." not in key or key in info:
        return info.get(key)
    for outer in info:
        if key.startswith(f"{outer}."):
            return _find(by_name(info[outer]), key.removeprefix(f"{outer}."))
    return None
