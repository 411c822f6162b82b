"""A short cut for `estop`. Typer takes longer to get ready than all the rest of that command."""

import argparse
import sys

from smoothrl.cli import control

_INTERRUPTED = 130  # the exit status that Typer gives Ctrl-C


def stop_if_asked(arguments: list[str]) -> bool:
    """Whether it ran the command. It leaves --reset, --help and every mistake to Typer."""
    if arguments[:1] != ["estop"]:
        return False
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("run", nargs="?", default=control.DEFAULT)
    parser.add_argument("--reason", default="")
    parser.add_argument("--json", action="store_true")
    try:
        asked, others = parser.parse_known_args(arguments[1:])
    except argparse.ArgumentError:
        return False
    if others:
        return False
    try:
        control.estop(asked.run, reason=asked.reason, as_json=asked.json)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    return True
