"""What the commands print when they are done."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any


@contextmanager
def reserved_stdout(reserved: bool) -> Iterator[None]:
    """Send whatever the user's code prints, from Python, C or a child, to standard error."""
    if not reserved:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_trials(result: dict[str, Any], as_json: bool) -> None:
    name = f"version {result['version']}" if result["version"] else "base"
    if as_json:
        print(json.dumps(result))
    elif result.get("shadow"):
        print(
            f"{name}, in shadow: nothing was sent, and the gate clipped {result['clipped_ticks']} "
            f"commands\n{_ticks(result)}\nrecordings: {result['recordings']}"
        )
    else:
        print(f"{name}: {_rate(result)}\n{_ticks(result)}")


def print_check(report: dict[str, Any], as_json: bool) -> None:
    lines = ("{verdict:<8} {topic:<13} {text}".format(**finding) for finding in report["findings"])
    print(json.dumps(report) if as_json else "\n".join(lines))


def print_run(summary: dict[str, Any], folder: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps({**summary, "folder": str(folder)}))
        return
    print(
        f"\nbase   {_rate(summary['base'])}\n"
        f"final  {_rate(summary['final'])}\n"
        f"{summary['episodes']} episodes in {summary['wall_s']:.0f} s; "
        f"{_ticks(summary)}\n"
        f"report: {folder / 'report.html'}\n"
        f"deploy: smoothrl run {shlex.quote(str(folder))}"
    )


def _ticks(result: dict[str, Any]) -> str:
    return (
        f"of {result['ticks']} ticks, {result['missed_ticks']} missed and "
        f"{result['starved_ticks']} starved; {result['late_chunks']} late chunks"
    )


def _rate(result: dict[str, Any]) -> str:
    if not result["trials"]:
        return "not evaluated"
    low, high = result["ci95"]
    return (
        f"{result['success']:.1%} success in {result['trials']} trials "
        f"(95% interval {low:.1%} to {high:.1%}), mean return {result['return']:.3g}"
    )
