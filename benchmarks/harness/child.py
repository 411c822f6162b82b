"""Calls a function of the benchmarks in a new process."""

import json
import pkgutil
import sys
from pathlib import Path
from typing import Any


def command(
    function: str, *arguments: Any, python: str = sys.executable, result: Path | None = None
) -> list[str]:
    """The command line that makes the call, and writes what it returns to `result`."""
    line = [python, "-m", "benchmarks.harness.child", function, json.dumps(arguments)]
    if result:
        line.append(str(result))
    return line


def main(function: str, arguments: str, result: str | None = None) -> None:
    returned = pkgutil.resolve_name(f"benchmarks.{function}")(*json.loads(arguments))
    if result:
        Path(result).write_text(json.dumps(returned))


if __name__ == "__main__":
    main(*sys.argv[1:])
