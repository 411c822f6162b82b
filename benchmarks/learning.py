"""Train on several seeds, one after another, and compare each with its base.

python benchmarks/learning.py throw --seeds 1 2 3 [KEY=VALUE ...]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any


def train(task: str, seed: int, settings: list[str]) -> dict[str, Any]:
    """The summary of one run of the real command, with its time and peak memory."""
    command = ["train", "--config", task] if task.endswith(".yaml") else ["demo", task]
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as progress:
        arguments = [*command, "--json", "--out", out, f"train.seed={seed}", *settings]
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "smoothrl", *arguments], stdout=subprocess.PIPE, stderr=progress
        )
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            progress.seek(0)
            sys.exit(progress.read())
        cost = {"seconds": time.monotonic() - started, "megabytes": usage.ru_maxrss / 1024}
    return json.loads(printed) | cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="a built-in task or a config file")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    parser.add_argument("--at-least", type=float, default=0, help="fail under this mean success")
    arguments = parser.parse_args()

    print("| Seed | Base | Final | RMS acceleration | RMS jerk | Time | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    runs = []
    for seed in arguments.seeds:
        runs.append(run := train(arguments.task, seed, arguments.settings))
        base, final = run["base"], run["final"]
        changes = (f"{final[key] / base[key] - 1:+.0%}" for key in ("rms_accel", "rms_jerk"))
        print(
            f"| {seed} | {base['success']:.1%} | {final['success']:.1%} | {' | '.join(changes)} "
            f"| {run['seconds']:.0f} s | {run['megabytes']:.0f} MB |",
            flush=True,
        )
    means = [statistics.mean(run[name]["success"] for run in runs) for name in ("base", "final")]
    print("| **Mean** | **{:.1%}** | **{:.1%}** | | | | |".format(*means))
    if means[1] < arguments.at_least:
        sys.exit(f"the mean is under {arguments.at_least:.0%}")


if __name__ == "__main__":
    main()
