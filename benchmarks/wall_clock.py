"""The throw in real time with 150 ms inference, beside a bare sleep loop and a loop that waits.

The run's own learner needs a few per cent of a core, so a second learner updates without a
pause throughout, at normal priority. Run this on an otherwise idle machine.
"""

import argparse
import contextlib
import itertools
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import smoothrl
from smoothrl.tasks.throw.env import CONTROL_HZ, ThrowEnv

LATENCY_MS = 150


class WaitsForEachChunk(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds the last command for one latency after every `rows` frames, while physics runs on.

    At budget 0 that is what a synchronous loop does to a robot. The cue waits too, so that the
    base takes up its swing where it left off.
    """

    def __init__(self, rows: int, latency_ms: float) -> None:
        super().__init__(ThrowEnv())
        self._rows, self._pause = rows, math.ceil(latency_ms * CONTROL_HZ / 1000)

    def reset(self, **kwargs: Any) -> Any:
        self._frames = itertools.count(1)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        for _ in range(0 if next(self._frames) % self._rows else self._pause):
            if not result[2]:
                self.env._frame -= 1
                result = self.env.step(action)
        return result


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


def waiting(folder: Path, seed: int, rows: int, latency_ms: float) -> Any:
    config = {
        "environment": {"sim": True},
        "timing": {"budget": 0, "stride": rows},
        "train": {"seed": seed, "residual_bound": [0.05, 0.05, 0.05, 0]},
    }
    env = WaitsForEachChunk(rows, latency_ms)
    return smoothrl.improve(env, "throw", config, out=folder, progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--out", type=Path, help="keep the real-time run in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        timing = {"clock": "wall", "latency_ms": LATENCY_MS}
        config = {"timing": timing, "train": {"seed": arguments.seed}}
        with busy_learner(scratch / "busy"):
            bare = bare_loop_ms(30 * CONTROL_HZ)
            run = smoothrl.improve("throw", config=config, out=arguments.out or scratch / "run")
        print("| Loop | Ticks | Late at p50 | p99 | Worst |\n|---|---|---|---|---|")
        row = "| {} | {} | {:.2f} ms | {:.2f} ms | {:.2f} ms |"
        print(row.format("smoothrl", run["ticks"], *run["tick_lateness_ms"].values()))
        print(row.format("a bare sleep loop", 30 * CONTROL_HZ, *bare))
        print({key: run[key] for key in ("missed_ticks", "starved_ticks", "late_chunks", "wall_s")})

        runs = {"asynchronous, on the wall clock": run}
        for rows in (6, 16, 32):
            title = f"waits {LATENCY_MS} ms after every {rows} frames"
            runs[title] = waiting(scratch / title, arguments.seed, rows, LATENCY_MS)
        runs["the same code with no wait"] = waiting(scratch / "none", arguments.seed, 6, 0)
    print("\n| Loop | Base | After training |\n|---|---|---|")
    for title, summary in runs.items():
        base, final = summary["base"], summary["final"]
        print(f"| {title} | {base['success']:.1%} | {final['success']:.1%} |")


if __name__ == "__main__":
    main()
