"""Write the tables of configuration.md from the schema: make docs

A key's meaning is the string under its field. A comment above each table names its keys.
"""

import ast
import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from smoothrl.algorithms.table import ALGORITHMS, unread_keys
from smoothrl.core.config import Config, LatencyConfig
from smoothrl.core.config.defaults import HARDWARE_DEFAULTS
from smoothrl.core.settings import section_of

PAGE = Path(__file__).with_name("configuration.md")
LAYERS = {name: {"train": algorithm.defaults} for name, algorithm in ALGORITHMS.items()}
LAYERS["hardware"] = HARDWARE_DEFAULTS


def rows(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each key, its default and its meaning."""
    body = ast.parse(textwrap.dedent(inspect.getsource(section))).body[0].body
    meanings = {
        above.target.id: " ".join(below.value.value.split())
        for above, below in itertools.pairwise(body)
        if isinstance(above, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    for name, field in section.model_fields.items():
        key, inner = prefix + (field.alias or name), section_of(section, field.alias or name)
        if inner and inner is not LatencyConfig:
            yield from rows(inner, f"{key}.")
            continue
        default = "required" if field.is_required() else shown(field.default)
        for layer, stated in LAYERS.items():
            value = reduce(lambda at, part: at.get(part, {}), key.split("."), stated)
            default += f"; {layer}: {shown(value)}" * (value != {})
        readers = [f"`{n}`" for n, one in ALGORITHMS.items() if key not in unread_keys(one)]
        only = f" Only for {' and '.join(readers)}." * (len(readers) < len(ALGORITHMS))
        yield key, default, meanings[name] + only


def shown(value: Any) -> str:
    if value in (None, "", [], {}):
        return "none"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:g}"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def render(page: str) -> str:
    def table(found: re.Match) -> str:
        names = found[1].split()
        chosen = [row for name in names for row in every if f"{row[0]}.".startswith(f"{name}.")]
        lines = "".join("| `{}` | {} | {} |\n".format(*row) for row in chosen)
        return f"<!-- keys: {found[1]} -->\n\n| Key | Default | Meaning |\n|---|---|---|\n{lines}"

    every = list(rows())
    return re.sub(r"<!-- keys: (.*) -->\n\n(?:\|.*\n)*", table, page)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
