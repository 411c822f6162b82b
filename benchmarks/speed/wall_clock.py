"""The throw in real time with 150 ms inference, beside a bare sleep loop.

The run's own learner needs a few per cent of a core, so a second learner updates without a
pause throughout, at normal priority.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import smoothrl
from benchmarks.common.processes import SMOOTHRL, running
from benchmarks.common.timing import percentiles, tick_figures
from benchmarks.harness.experiment import SEEDS, Figures
from smoothrl.tasks.throw.env import CONTROL_HZ

_BARE_TICKS = 30 * CONTROL_HZ


@contextlib.contextmanager
def busy_learner(folder: Path) -> Iterator[None]:
    endless = ["train.warmup_episodes=5", "train.critic_warmup_updates=1e9", "eval.episodes=0"]
    with running([*SMOOTHRL, "demo", "--out", folder, *endless], stderr=subprocess.DEVNULL) as load:
        last_of_warmup = folder / "recordings/train/000004.mcap"
        while not last_of_warmup.exists() and load.poll() is None:
            time.sleep(0.1)
        yield
        if load.poll() is not None:
            sys.exit("the busy learner stopped early")


def bare_lateness_ms() -> list[float]:
    start = time.monotonic()
    lateness = []
    for tick in range(1, _BARE_TICKS + 1):
        deadline = start + tick / CONTROL_HZ
        time.sleep(max(0, deadline - time.monotonic()))
        lateness.append(1000 * (time.monotonic() - deadline))
    return lateness


def run() -> Figures:
    config = {
        "timing": {"clock": "wall", "latency_ms": 150},
        "train": {"algorithm": "smoothrl", "seed": SEEDS[0]},
    }
    with tempfile.TemporaryDirectory() as folder, busy_learner(Path(folder, "busy")):
        bare = bare_lateness_ms()
        summary = smoothrl.improve("throw", config=config, out=Path(folder, "run"), progress=False)
    return {
        "base": summary["base"]["success"],
        "final": summary["final"]["success"],
        "minutes": summary["wall_s"] / 60,
        "rows": [
            {"loop": "smoothrl", **tick_figures(summary)},
            {"loop": "a bare sleep loop", "ticks": len(bare), **percentiles(bare)},
        ],
    }


def automatic_budget() -> Figures:
    """`throw-pixels`, for too short a time to learn, with the budget that smoothrl chooses."""
    rows = []
    for candidates, model in (("automatic", {}), ("1", {"candidates": 1})):
        config = {
            "model": model,
            "timing": {"clock": "wall", "budget": "auto"},
            "train": {"warmup_episodes": 15, "episodes": 35},
            "eval": {"episodes": 0},
        }
        with tempfile.TemporaryDirectory() as out:
            summary = smoothrl.improve("throw-pixels", config=config, out=out, progress=False)
        rows.append({"candidates": candidates, **tick_figures(summary)})
    return {"rows": rows}
