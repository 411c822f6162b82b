"""Passwords and tokens in a config: taking them from the environment, and keeping them unseen.

A process remembers the secrets of each config that it has read. So `redact` also finds them where
somebody else's error message quotes one.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from smoothrl.core import redaction
from smoothrl.core.errors import InputError

VARIABLE = re.compile(r"\$\{env:([^{}]*)\}")

_TAKE_VARIABLES = ("model.path", "model.standby", "reward_model.path", "monitors.webhook")
_WHOLLY_SECRET = ("monitors.webhook",)  # its path is the password
_templates: dict[str, str] = {}  # what a config said, by the text that it came to


def expand(settings: Any, is_needed: bool = True) -> Any:
    """With each ${env:NAME} filled in. Where nothing `is_needed`, one that is not set stays."""

    def fill(key: str, value: Any) -> Any:
        if not (isinstance(value, str) and VARIABLE.search(value)):
            return value
        if ".kwargs." not in key and key not in (*_TAKE_VARIABLES, "fleet.redis_url"):
            raise InputError(
                f"{key} cannot come from the environment; only kwargs and addresses can"
            )
        for name in VARIABLE.findall(value):
            if not os.environ.get(name):
                if not is_needed:
                    return value
                raise InputError(f"{key} needs the environment variable {name}; set it")
            redaction.remember(os.environ[name], f"${{env:{name}}}")
        filled = VARIABLE.sub(lambda found: os.environ[found[1]], value)
        _templates[f"{key}={filled}"] = value
        return filled

    return _mapped(settings, fill)


def as_stated(settings: Any) -> Any:
    """For a stored config: what came from the environment is named again, and not written out."""
    return _mapped(settings, lambda key, value: _templates.get(f"{key}={value}", value))


def hidden(settings: Any, mask: Callable[[str], str] = lambda _: redaction.MASK) -> Any:
    """With each secret replaced by what `mask` makes of its name."""

    def hide(key: str, value: Any) -> Any:
        if value is None or isinstance(value, bool) or VARIABLE.fullmatch(str(value)):
            return value
        if _is_secret(key, value):
            return mask(key)
        if not isinstance(value, str):
            return value
        return redaction.in_text(
            value, lambda name, was: was if "${env:" in was else mask(f"{key}.{name}")
        )

    return _mapped(as_stated(settings), hide)


def as_variable(name: str) -> str:
    """A mask with which a config asks for the secret again."""
    words = re.sub(r"\W", "_", name.replace(".kwargs.", ".")).upper()
    return f"${{env:SMOOTHRL_{words}}}"


def remember(settings: Any) -> None:
    def note(key: str, value: Any) -> None:
        if value is not None and _is_secret(key, value):
            redaction.remember(str(value))
        elif isinstance(value, str):
            redaction.in_text(value, lambda _, secret: redaction.remember(secret))

    _mapped(settings, note)


def _is_secret(key: str, value: Any) -> bool:
    if key in _WHOLLY_SECRET:
        return True
    if str(value).lower() in ("", "none", "basic", "digest"):  # a kind of authentication
        return False
    names = key.partition(".kwargs.")[2].split(".")
    return any(redaction.is_secret_name(name, isinstance(value, str)) for name in names)


def _mapped(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    if isinstance(value, dict):
        return {k: _mapped(v, change, f"{key}.{k}" if key else k) for k, v in value.items()}
    if isinstance(value, list):  # in which a name may come just before its value, as --token does
        names = [
            f".{v}" if isinstance(v, str) and re.fullmatch(r"[\w-]+", v) else "" for v in value
        ]
        names = [
            name * (".kwargs." in key and redaction.is_secret_name(name[1:])) for name in names
        ]
        return [
            _mapped(v, change, key + name) for v, name in zip(value, ["", *names], strict=False)
        ]
    return change(key, value)
