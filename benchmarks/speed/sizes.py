"""Real sizes: a base with 800 x 2048 embeddings, and resuming a run of 3,000 episodes.

Both use examples/reach on the virtual clock, where all roles share one process.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common.processes import SMOOTHRL
from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import Figures
from examples.reach.reach import Policy

_CONFIG = ROOT / "examples" / "reach" / "config.yaml"


class Embedding(Policy):
    """Its embeddings are noise in every digit, which no recording can compress."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._noise = self._rng.standard_normal((1600, 2048), np.float32)

    def infer(self, obs: dict) -> dict:
        start = self._rng.integers(800)
        return super().infer(obs) | {"embeddings": self._noise[start : start + 800]}


def embeddings() -> Figures:
    bases = {"only actions": [], "embeddings": [f"model.path={__name__}:Embedding"]}
    rows = []
    for base, settings in bases.items():
        with tempfile.TemporaryDirectory() as out:
            cost = _new_run(Path(out), 50, 250, *settings)
            size = sum(file.stat().st_size for file in Path(out).rglob("*") if file.is_file())
        rows.append({"base": base, "memory_mb": cost["memory_mb"], "disk_mb": size / 2**20})
    return {"rows": rows}


def resume() -> Figures:
    """From the command to its end, with nothing left to do but load, check and report."""
    with tempfile.TemporaryDirectory() as folder:
        runs = {"short_sec": Path(folder, "short"), "long_sec": Path(folder, "long")}
        _new_run(runs["short_sec"], 5, 5, "train.updates_per_episode=2")
        _new_run(runs["long_sec"], 5, 2995, "train.updates_per_episode=2")
        seconds = {name: [] for name in runs}
        for _ in range(3):
            for name, out in runs.items():
                seconds[name].append(_train("--resume", out)["seconds"])
        figures = {name: statistics.median(taken) for name, taken in seconds.items()}
        (runs["long_sec"] / "replay.safetensors").unlink()
        return figures | {"without_replay_sec": _train("--resume", runs["long_sec"])["seconds"]}


def _new_run(out: Path, warmup: int, episodes: int, *settings: str) -> Figures:
    length = (f"train.warmup_episodes={warmup}", f"train.episodes={episodes}", "eval.episodes=10")
    return _train("--config", _CONFIG, "--out", out, *length, *settings)


def _train(*arguments: object) -> Figures:
    """What the command cost."""
    command = [*SMOOTHRL, "train", *map(str, arguments)]
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return {"seconds": time.monotonic() - began, "memory_mb": usage.ru_maxrss / 1024}
