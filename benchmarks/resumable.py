"""A benchmark of many runs, each in a process of its own, that can be stopped and resumed.

Each run's figures are appended to DIR/raw.jsonl as it ends. Stop it at any time: the same command
goes on with the runs that are missing, and then writes the page.
"""

import argparse
import contextlib
import hashlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Records = dict[str, dict[str, Any]]


def make_parser(out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path(out), metavar="DIR")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="WORD",
        help="runs with one of these in their name",
    )
    parser.add_argument(
        "--refresh", action="store_true", help="also repeat runs that other learning code made"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many run at once")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    return parser


def main(
    arguments: argparse.Namespace,
    runs: Mapping[str, tuple[Any, ...]],
    python_for: Callable[[str], str | None],
    write_page: Callable[[Records, Path], Path],
) -> None:
    """A run is a module, a function and its arguments. One that has no Python is left out."""
    code = learning_code()
    if arguments.one:
        name, raw = arguments.one
        module, function, *rest = runs[name]
        started = time.monotonic()
        figures = getattr(importlib.import_module(module), function)(*rest)
        seconds = round(time.monotonic() - started)
        with open(raw, "a+b", buffering=0) as file:  # one write, since other runs append too
            is_torn = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            line = json.dumps({"run": name, **figures, "seconds": seconds, "code": code})
            file.write(b"\n" * is_torn + line.encode() + b"\n")
        return
    chosen = [name for name in runs if any(word in name for word in arguments.only)]
    if not chosen or arguments.jobs < 1:
        sys.exit(f"--only must match a run, such as '{next(iter(runs))}', and --jobs be 1 or more")
    arguments.out.mkdir(parents=True, exist_ok=True)
    records = read(raw := arguments.out / "raw.jsonl")
    done = [n for n, run in records.items() if run.get("code") == code or not arguments.refresh]
    commands = {
        name: [python, sys.argv[0], *sys.argv[1:], "--one", name, str(raw)]
        for name in chosen
        if name not in done and (python := python_for(name))
    }
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        failed = _run_all(commands, arguments.jobs)
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        sys.exit(130)
    finally:
        print(f"page: {write_page(read(raw), arguments.out)}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


def learning_code() -> str:
    """A checksum of the code that decides what a head does and learns."""
    source = Path(__file__).parents[1] / "src" / "smoothrl"
    folders = ("algorithms", "control", "perception", "training/vision")
    files = [file for folder in folders for file in (source / folder).rglob("*.py")]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()[:8]


def read(raw: Path) -> Records:
    """A run's last line counts."""
    records = {}
    for line in raw.read_text().splitlines() if raw.exists() else ():
        with contextlib.suppress(ValueError):  # torn by a kill, and so run again
            record = json.loads(line)
            records[record.pop("run")] = record
    return records


def _run_all(commands: dict[str, list[str]], jobs: int) -> list[str]:
    names, running, failed = list(commands), {}, []
    with tempfile.TemporaryDirectory() as scratch:
        env = {**os.environ, "OMP_NUM_THREADS": "1", "TMPDIR": scratch}
        try:
            while names or running:
                while names and len(running) < jobs:
                    name = names.pop(0)
                    running[name] = subprocess.Popen(
                        commands[name], env=env, start_new_session=True
                    )
                time.sleep(0.1)
                for name in [n for n, process in running.items() if process.poll() is not None]:
                    failed += [name] * bool(running.pop(name).returncode)
                    print(
                        f"{name}: {'failed' if name in failed else 'done'}, "
                        f"{len(names) + len(running)} left",
                        flush=True,
                    )
        finally:
            for process in running.values():
                process.kill()
                process.wait()
    return failed
