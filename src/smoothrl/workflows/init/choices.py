"""The settings that `init` has settled on, each with where it came from."""

import io
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML

from smoothrl.config import settings
from smoothrl.config.schema import Config
from smoothrl.config.settings import Settings

_STATED = "as you stated"
_WIDTH = 100  # characters of a comment's line
_INDENT = "  "


class Choices:
    """What the user has stated as KEY=VALUE wins over anything that is derived."""

    def __init__(self, stated: Settings) -> None:
        self._stated = stated
        self._derived: Settings = {}
        self._sources: dict[tuple[str, ...], str] = {}

    @property
    def settings(self) -> Settings:
        return settings.merge(self._derived, self._stated)

    def set(self, key: str, value: Any, source: str, name: str | None = None) -> None:
        """`name` is a last part of the key, which may have dots of its own."""
        path = tuple(key.split("."))
        if name is not None:
            path += (name,)
        section = self._derived
        for part in path[:-1]:
            section = section.setdefault(part, {})
        section[path[-1]] = value
        self._sources[path] = source

    def get(self, key: str) -> Any:
        return _at(self.settings, tuple(key.split(".")))

    def is_stated(self, key: str) -> bool:
        return _at(self._stated, tuple(key.split("."))) is not None

    def as_yaml(self) -> str:
        """With each source as a comment above its setting."""
        lines = []
        for path, value, source in self._entries():
            indent = _INDENT * (len(path) - 1)
            if len(path) == 1:
                lines.append("")
            if source is None:
                lines.append(f"{indent}{_inline(path[-1])}:")
                continue
            lines += [
                f"{indent}# {part}" for part in textwrap.wrap(source, _WIDTH - len(indent) - 2)
            ]
            lines.append(f"{indent}{_inline(path[-1])}: {_inline(value)}")
        return "\n".join(lines).lstrip() + "\n"

    def as_table(self) -> str:
        """For the terminal, with each source below its setting."""
        rows = []
        for path, value, source in self._entries():
            if source is not None:
                key = ".".join(path).replace(".kwargs", "").removeprefix("environment.")
                rows.append(f"{key}: {_inline(value)}\n    {source}")
        return "\n".join(rows)

    def _entries(self) -> Iterator[tuple[tuple[str, ...], Any, str | None]]:
        """Each section with no source, followed by its settings, in the order of the schema."""

        def walk(path: tuple[str, ...], value: Any) -> Iterator[Any]:
            source = self._sources.get(path)
            if source is None and isinstance(value, dict) and value:
                yield path, value, None
                for key, inner in value.items():
                    yield from walk((*path, key), inner)
            elif source is None or _at(self._stated, path) is not None:
                yield path, value, _STATED
            else:
                yield path, value, source

        merged = self.settings
        for name, field in Config.model_fields.items():
            key = field.alias or name
            if key in merged:
                yield from walk((key,), merged[key])


def _at(section: Any, path: tuple[str, ...]) -> Any:
    for part in path:
        section = section.get(part) if isinstance(section, dict) else None
    return section


def _inline(value: Any) -> str:
    """As YAML on one line."""
    if isinstance(value, str) and not value.isprintable():
        return json.dumps(value)
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = True
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = settings.MAX_BYTES
    text = io.StringIO()
    yaml.dump({"key": value}, text)
    return text.getvalue().strip().removeprefix("{key: ").removesuffix("}")
