"""Passwords and tokens in a config: taking them from the environment, and keeping them unseen.

Only `kwargs` and the keys that hold an address can have a secret. There, a secret is:

- whatever comes from ${env:NAME};
- all of `monitors.webhook`, whose path is its password;
- a `kwargs` entry with a secret's name (core/redaction.py lists them), or the item of a list that
  follows such a name, as in [--token, TOKEN];
- in text, the login of an address, the word after "Bearer", and NAME=VALUE with a secret's name.

A prompt is never a secret. A stored config names an environment variable in place of each one.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from smoothrl.core import redaction
from smoothrl.core.errors import InputError

VARIABLE = re.compile(r"\$\{env:([^{}]*)\}")

_WEBHOOK = "monitors.webhook"
_ADDRESSES = ("model.path", "model.standby", "reward_model.path", "fleet.redis_url", _WEBHOOK)
_KINDS_OF_LOGIN = ("", "none", "basic", "digest")  # as in `auth: none`, which is no secret
_BEARER_TOKEN = re.compile(r"(?<=\bBearer )[^\s'\"]+")
# What a robot or a model is told in words.
_PROMPT = re.compile(r"[._](prompt|instruction|question|task|task_description)s?$")
_OPTION = re.compile(r"[\w-]+")

_templates: dict[tuple[str, str], str] = {}  # what a config said, by its key and filled-in text


def expand(settings: Any, is_needed: bool = True) -> Any:
    """With each ${env:NAME} filled in. Where nothing `is_needed`, one that is not set stays."""

    def fill(key: str, value: Any) -> Any:
        if not (isinstance(value, str) and VARIABLE.search(value)):
            return value
        if not _may_hold_secrets(key):
            raise InputError(
                f"{key} cannot come from the environment; only kwargs and addresses can"
            )
        for name in VARIABLE.findall(value):
            if not os.environ.get(name):
                if not is_needed:
                    return value
                raise InputError(
                    f"{key} needs the environment variable {name}; set it, or give that key a value"
                )
            redaction.remember(os.environ[name], f"${{env:{name}}}")
        filled = VARIABLE.sub(lambda found: os.environ[found[1]], value)
        _templates[key, filled] = value
        return filled

    return _mapped(settings, fill)


def hidden(settings: Any) -> Any:
    """For a person or a logger: with a mask in place of each secret."""
    return _replaced(settings, lambda *_: redaction.MASK)


def as_stored(settings: Any) -> Any:
    """For a file: with ${env:NAME} in place of each secret."""
    return separated(settings)[0]


def separated(settings: Any) -> tuple[Any, dict[str, str]]:
    """The settings as they are stored, and the new environment variables that they then need."""
    variables: dict[str, str] = {}

    def move_out(key: str, secret: str) -> str:
        stem = "SMOOTHRL_" + re.sub(r"\W", "_", key.replace(".kwargs.", ".")).upper()
        name = stem
        number = 1
        while variables.setdefault(name, secret) != secret:  # a list may hold several
            number += 1
            name = f"{stem}_{number}"
        return f"${{env:{name}}}"

    return _replaced(settings, move_out), variables


def remember(settings: Any) -> None:
    """Let `redact` find these secrets where somebody else's error message quotes one."""
    for secret in separated(settings)[1].values():
        redaction.remember(secret)


def _replaced(settings: Any, replace: redaction.Replace) -> Any:
    """Apply the rule. What came from the environment gets its variable's name back."""

    def unless_variable(key: str, secret: str) -> str:
        return secret if VARIABLE.search(secret) else replace(key, secret)

    def change(key: str, value: Any) -> Any:
        if not _may_hold_secrets(key) or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            value = _templates.get((key, value), value)
        if _is_secret(key, value):
            return unless_variable(key, str(value))
        if not isinstance(value, str) or _is_prompt(key, value):
            return value
        return _in_text(value, lambda name, secret: unless_variable(f"{key}.{name}", secret))

    return _mapped(settings, change)


def _is_prompt(key: str, text: str) -> bool:
    """A `task` may also be an address, with a login."""
    return key.endswith("prompt") or bool(_PROMPT.search(key) and "://" not in text)


def _in_text(text: str, replace: redaction.Replace) -> str:
    text = redaction.replace_logins(text, replace)
    text = _BEARER_TOKEN.sub(lambda found: replace("token", found[0]), text)
    return redaction.replace_pairs(text, replace)


def _may_hold_secrets(key: str) -> bool:
    return key in _ADDRESSES or "kwargs" in key.split(".")[1:]


def _is_secret(key: str, value: Any) -> bool:
    if key == _WEBHOOK:
        return True
    if str(value).lower() in _KINDS_OF_LOGIN:
        return False
    names = key.partition(".kwargs.")[2].split(".")
    return any(redaction.is_secret_name(name, isinstance(value, str)) for name in names)


def _mapped(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """Call `change` with each value that is no section or list, and its dotted key."""
    if isinstance(value, dict):
        return {k: _mapped(v, change, f"{key}.{k}" if key else k) for k, v in value.items()}
    if not isinstance(value, list):
        return change(key, value)
    items = []
    item_key = key
    for item in value:
        items.append(_mapped(item, change, item_key))
        is_option = ".kwargs." in key and isinstance(item, str) and _OPTION.fullmatch(item)
        # An item that is itself a secret must not become part of the next one's name.
        if is_option and not _is_secret(item_key, item) and redaction.is_secret_name(item):
            item_key = f"{key}.{item}"
        else:
            item_key = key
    return items
