"""Refresh the defaults in configuration.md from the code: make docs

A key's meaning is written by hand, in its row of the page. This script rewrites only the row's
Default column, and the closing sentence that names the algorithms that read the key.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from smoothrl.algorithms.table import ALGORITHMS, unread_keys
from smoothrl.config.schema import Config, LatencyConfig, TaskConfig
from smoothrl.config.schema.defaults import FROM_SCRATCH_IN_SIMULATION, HARDWARE_DEFAULTS
from smoothrl.config.settings import section_of
from smoothrl.perception.observation import flatten

PAGE = Path(__file__).with_name("configuration.md")

_ROW = re.compile(r"^\| `(?P<key>[a-z_.]+)` \|[^|\n]*\| (?P<meaning>.*) \|$", re.MULTILINE)
_READERS = re.compile(r" Only [^.]* reads? this key\.$")


def fields(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key with its field. The tasks, or a latency distribution, are one value."""
    for attribute, field in section.model_fields.items():
        name = field.alias or attribute
        inner = section_of(section, name)
        if inner and inner not in (LatencyConfig, TaskConfig):
            yield from fields(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def readers(key: str) -> list[str]:
    """The built-in algorithms that read the key."""
    return [name for name, algorithm in ALGORITHMS.items() if key not in unread_keys(algorithm)]


def default_cell(key: str, field: FieldInfo) -> str:
    """The schema's default, followed by those of the algorithms and of hardware."""
    by_value = defaultdict(list)
    for name in readers(key):
        if key in (own := flatten({"train": ALGORITHMS[name].defaults})):
            by_value[shown(own[key])].append(name)
    parts = ["required" if field.is_required() else shown(field.default)]
    parts += [f"{listed(names)}: {value}" for value, names in by_value.items()]
    if key in (scratch := flatten(FROM_SCRATCH_IN_SIMULATION)):
        names = [name for name in readers(key) if not ALGORITHMS[name].corrects]
        parts.append(f"{listed(names)} in a simulation: {shown(scratch[key])}")
    if key in (hardware := flatten(HARDWARE_DEFAULTS)):
        parts.append(f"hardware: {shown(hardware[key])}")
    return "; ".join(parts)


def readers_sentence(key: str) -> str:
    """Empty if every algorithm reads the key."""
    names = readers(key)
    if len(names) == len(ALGORITHMS):
        return ""
    return f" Only {listed(names)} {'reads' if len(names) == 1 else 'read'} this key."


def listed(names: list[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def shown(value: Any) -> str:
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:g}"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def render(page: str) -> str:
    known = dict(fields())

    def refreshed(row: re.Match[str]) -> str:
        if (key := row["key"]) not in known:
            raise ValueError(f"{PAGE.name} has a row for {key}, which is not a config key")
        meaning = _READERS.sub("", row["meaning"]) + readers_sentence(key)
        return f"| `{key}` | {default_cell(key, known[key])} | {meaning} |"

    return _ROW.sub(refreshed, page)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
