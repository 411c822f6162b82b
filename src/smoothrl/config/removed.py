"""Keys that earlier releases had: refusing them from a user, and dropping them from stored runs."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.core.text import warn


@dataclass(frozen=True)
class RemovedKey:
    """A key that no longer exists, with its old default, which is now the only behaviour."""

    default: Any
    instead: str


REMOVED = {
    "train.sampling": RemovedKey("recency", "recent episodes are always drawn more often"),
    "train.stages.sampling": RemovedKey(None, "recent episodes are always drawn more often"),
    "train.skip_outliers": RemovedKey(False, "late frames are always learned from"),
    "release.rule": RemovedKey("episodes", "release.every always counts episodes"),
    "release.gain": RemovedKey(0.05, "release.gate holds back a version that is worse"),
    "release.blend": RemovedKey(1.0, "a lower train.lr makes smaller steps between versions"),
}

# A stored config states every key, and so has all of these. Stages are optional.
_IN_EVERY_STORED_CONFIG = REMOVED.keys() - {"train.stages.sampling"}


def refuse_removed(settings: dict[str, Any]) -> None:
    """Name all the removed keys in one message, so that one edit mends the config."""
    stated = dict.fromkeys(key for key, _, _ in _occurrences(settings))
    if stated:
        steps = [f"{key} was removed, so delete it ({REMOVED[key].instead})" for key in stated]
        raise InputError("; ".join(steps))


def upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the removed keys from a config that an earlier release stored. Leave any other as is."""
    if not {key for key, _, _ in _occurrences(settings)} >= _IN_EVERY_STORED_CONFIG:
        return settings
    settings = copy.deepcopy(settings)
    if settings["release"]["rule"] != "episodes":
        settings["release"]["every"] = 1  # it counted updates, or was not read
    for key, section, name in _occurrences(settings):
        if section.pop(name) != REMOVED[key].default:
            _warn_once(key)
    return settings


@functools.cache
def _warn_once(key: str) -> None:
    warn(f"the stored config sets {key}, which was removed and is ignored ({REMOVED[key].instead})")


def _occurrences(settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each removed key that is stated, the section that holds it, and its name there."""
    for key in REMOVED:
        *path, name = key.split(".")
        for section in _sections_at(settings, path):
            if name in section:
                yield key, section, name


def _sections_at(value: Any, path: list[str]) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _sections_at(item, path)
    elif isinstance(value, dict) and path:
        yield from _sections_at(value.get(path[0]), path[1:])
    elif isinstance(value, dict):
        yield value
