"""Meta-World's pick-place, with its base behind a server that speaks only GR00T's stock protocol.

It fails unless the mean success is within 5 points of that of the same runs in one process, which
docs/learned has. It needs the environment and the demonstrations of `make bench-learned`.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benchmarks" / "learned"))

TASK, TRIALS, MARGIN = "pick-place", 100, 0.05
STATES = {"hand": 3, "gripper": 1, "objects": 14, "goal": 3}
ACTIONS = {"hand": 3, "gripper": 1}


def serve(seed: int) -> None:
    import suite

    stock = runpy.run_path(str(ROOT / "examples" / "groot" / "stock_server.py"))
    np.random.seed(seed)
    server = stock["Server"](stock["Policy"](suite.base(TASK), STATES, ACTIONS), port=0)
    print(server.url, flush=True)
    server.run()


def run(url: str, seed: int, overrides: list[str]) -> dict[str, Any]:
    import suite

    import smoothrl
    from smoothrl.config.settings import merge, read_arguments

    inputs, start = {}, 0
    for name, size in STATES.items():
        inputs[f"state.{name}"] = {"from": "state", "columns": list(range(start, start + size))}
        start += size
    config = suite.settings(TASK) | {
        "model": {"path": url, "inputs": inputs},
        "train": {"demos": [str(suite.demos(TASK))], "seed": seed},
        "eval": {"episodes": 0},
    }
    config["environment"]["prompt"] = "pick up the puck and place it at the goal"
    with tempfile.TemporaryDirectory() as out:
        smoothrl.improve(config=merge(config, read_arguments(overrides)), out=out, progress=False)
        return {
            name: smoothrl.evaluate(out, version=version, episodes=TRIALS, progress=False)[
                "success"
            ]
            for name, version in (("base", "base"), ("final", None))
        }


def in_process(seed: int) -> float:
    import resumable

    records = resumable.read(ROOT / "docs" / "learned" / "raw.jsonl")
    return records[f"demos {TASK} {seed}"]["final"]["success"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    seeds = [201, 202, 203]
    parser.add_argument("--seeds", type=int, nargs="+", choices=seeds, default=seeds)
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    gaps = []
    for seed in arguments.seeds:
        command = [sys.executable, __file__, f"--serve={seed}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                figures = run(server.stdout.readline().strip(), seed, arguments.overrides)
            finally:
                server.kill()
        print(json.dumps({"seed": seed, **figures, "in_process": in_process(seed)}), flush=True)
        gaps.append(figures["final"] - in_process(seed))
    print(f"through the server, success differs by {100 * statistics.mean(gaps):+.1f} points")
    sys.exit(round(statistics.mean(gaps), 6) < -MARGIN)


if __name__ == "__main__":
    main()
