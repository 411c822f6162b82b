"""The throw in real time with 150 ms inference, beside a bare sleep loop.

The run's own learner needs a few per cent of a core, so a second learner updates without a
pause throughout, at normal priority. Run this on an otherwise idle machine.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import smoothrl
from smoothrl.tasks.throw.env import CONTROL_HZ

LATENCY_MS = 150


@contextlib.contextmanager
def busy_learner(folder: Path) -> Iterator[None]:
    endless = ["train.warmup_episodes=5", "train.critic_warmup_updates=1e9", "eval.episodes=0"]
    command = [sys.executable, "-m", "smoothrl", "demo", "--out", str(folder), *endless]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (folder / "recordings/train/000004.mcap").exists() and not process.poll():
                time.sleep(0.1)
            yield
            if process.poll() is not None:
                sys.exit("the busy learner stopped early")
        finally:
            process.kill()


def bare_loop_ms(ticks: int) -> list[float]:
    start, lateness = time.monotonic(), []
    for tick in range(1, ticks + 1):
        deadline = start + tick / CONTROL_HZ
        time.sleep(max(0, deadline - time.monotonic()))
        lateness.append(1000 * (time.monotonic() - deadline))
    return list(np.quantile(lateness, [0.5, 0.99, 1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=201)
    parser.add_argument("--out", type=Path, help="keep the real-time run in this folder")
    parser.add_argument(
        "--loaded", action="store_true", help="other work fills the cores, so add none"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        timing = {"clock": "wall", "latency_ms": LATENCY_MS}
        config = {"timing": timing, "train": {"algorithm": "smoothrl", "seed": arguments.seed}}
        with contextlib.nullcontext() if arguments.loaded else busy_learner(scratch / "busy"):
            bare = bare_loop_ms(30 * CONTROL_HZ)
            run = smoothrl.improve("throw", config=config, out=arguments.out or scratch / "run")
        print("| Loop | Ticks | Late at p50 | p99 | Worst |\n|---|---|---|---|---|")
        row = "| {} | {} | {:.2f} ms | {:.2f} ms | {:.2f} ms |"
        print(row.format("smoothrl", run["ticks"], *run["tick_lateness_ms"].values()))
        print(row.format("a bare sleep loop", 30 * CONTROL_HZ, *bare))
        print({key: run[key] for key in ("missed_ticks", "starved_ticks", "late_chunks", "wall_s")})
        print({name: run[name]["success"] for name in ("base", "final")})


if __name__ == "__main__":
    main()
