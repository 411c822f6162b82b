"""Real sizes: a base with 800 x 2048 embeddings, and resuming a run of 3,000 episodes.

Both use examples/reach on the virtual clock, where all roles share one process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

REACH = Path(__file__).parents[1] / "examples" / "reach"
sys.path.insert(0, str(REACH))

from reach import Policy  # noqa: E402


class Embedding(Policy):
    """Its embeddings are noise in every digit, which no recording can compress."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._noise = self._rng.standard_normal((1600, 2048), np.float32)

    def infer(self, obs: dict) -> dict:
        start = self._rng.integers(800)
        return super().infer(obs) | {"embeddings": self._noise[start : start + 800]}


def train(*arguments: object) -> dict[str, float]:
    command = [sys.executable, "-m", "smoothrl", "train", *map(str, arguments)]
    began, silent = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen(command, stdout=silent, stderr=silent, cwd=Path(__file__).parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return {"seconds": round(time.monotonic() - began, 2), "memory_mb": usage.ru_maxrss // 1024}


def new(out: Path, episodes: int, *stated: str, warmup: int = 50) -> dict[str, float]:
    length = (f"train.warmup_episodes={warmup}", f"train.episodes={episodes - warmup}")
    figures = train(
        "--config", REACH / "config.yaml", "--out", out, *length, "eval.episodes=10", *stated
    )
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    return figures | {"disk_mb": size >> 20}


def embeddings(folder: Path) -> dict:
    runs = {"plain": (), "embeddings": ("model.path=sizes:Embedding",)}
    return {name: new(folder / name, 300, *stated) for name, stated in runs.items()}


def resume(folder: Path) -> dict:
    """From the command to its end, with nothing left to do but load, check and report."""
    figures = {}
    for episodes in (10, 3000):
        new(out := folder / str(episodes), episodes, "train.updates_per_episode=2", warmup=5)
        figures[f"{episodes} episodes"] = [out]
    for _ in range(3):
        for runs in figures.values():
            runs.append(train("--resume", runs[0])["seconds"])
    medians = {name: statistics.median(runs[1:]) for name, runs in figures.items()}
    (out / "replay.safetensors").unlink()
    return medians | {"3000 episodes, read from the recordings": train("--resume", out)["seconds"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("embeddings", "resume"))
    only = parser.parse_args().only
    for measure in (embeddings, resume):
        if only in (None, measure.__name__):
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps(measure(Path(folder))), flush=True)
