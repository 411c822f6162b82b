"""Reproduce docs/learning: python benchmarks/results [--out DIR] [--only WORD ...]

Each run's figures are appended to DIR/raw.jsonl as it ends. Stop it at any time: the same command
goes on with the runs that are missing, and then writes the page.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import page
from plan import RUNS

from smoothrl.store.files import append_line


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/results"), metavar="DIR")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="WORD",
        help="runs with one of these in their name",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many run at once")
    parser.add_argument(
        "--metaworld",
        metavar="PYTHON",
        help="one that has Meta-World; without it, those are left out",
    )
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        run_one(*arguments.one)
        return
    chosen = [name for name in RUNS if any(word in name for word in arguments.only)]
    if not chosen or arguments.jobs < 1:
        parser.error(
            "--only must match the name of a run, such as 'unaided throw', and --jobs be 1 or more"
        )
    arguments.out.mkdir(parents=True, exist_ok=True)
    raw = arguments.out / "raw.jsonl"
    done = read(raw)
    missing = [n for n in chosen if n not in done and (arguments.metaworld or "metaworld" not in n)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        failed = run_all(missing, raw, arguments)
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        sys.exit(130)
    finally:
        print(f"page: {page.write(read(raw), arguments.out)}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


def read(raw: Path) -> dict[str, dict]:
    records = {}
    for line in raw.read_text().splitlines() if raw.exists() else ():
        with contextlib.suppress(ValueError):  # torn by a kill, and so run again
            record = json.loads(line)
            records[record.pop("run")] = record
    return records


def run_all(names: list[str], raw: Path, arguments: argparse.Namespace) -> list[str]:
    running, failed = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        env = {**os.environ, "OMP_NUM_THREADS": "1", "TMPDIR": scratch}
        try:
            while names or running:
                while names and len(running) < arguments.jobs:
                    name = names.pop(0)
                    python = arguments.metaworld if "metaworld" in name else sys.executable
                    command = [python, Path(__file__).parent, "--one", name, raw]
                    running[name] = subprocess.Popen(command, env=env, start_new_session=True)
                time.sleep(0.1)
                for name in [
                    name for name, process in running.items() if process.poll() is not None
                ]:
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


def run_one(name: str, raw: str) -> None:
    module, function, *arguments = RUNS[name]
    started = time.monotonic()
    figures = getattr(importlib.import_module(module), function)(*arguments)
    append_line(Path(raw), {"run": name, **figures, "seconds": round(time.monotonic() - started)})


if __name__ == "__main__":
    main()
