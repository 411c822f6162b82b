"""Relearning and fine-tuning, through the product's own functions."""

import tempfile
from pathlib import Path

import smoothrl
from benchmarks.common.figures import trials
from benchmarks.from_states import suite
from benchmarks.harness.experiment import Figures
from smoothrl.config.settings import merge, read_arguments, read_file


def relearn(task: str, seed: int) -> Figures:
    """From 200 episodes of warm-up, in which no head ran."""
    with tempfile.TemporaryDirectory() as folder:
        recorded = _train(_config(task, seed), Path(folder, "warm-up"), 200, 0)
        summary = smoothrl.relearn(recorded, out=Path(folder, "new"), progress=False)
        return {"final": trials(summary["folder"]), "held_out": summary["held_out"]}


def finetune(task: str, seed: int) -> Figures:
    """With the defaults, ACT would take hours on a CPU. Each machine trains its own first base."""
    with tempfile.TemporaryDirectory() as folder:
        run = _train(_config(task, seed), Path(folder, "run"), 50, 250)
        new = Path(folder, "new")
        figures = {}
        if task == suite.PIXELS:
            smoothrl.finetune(run, out=new, progress=False, steps=1000, batch_size=32)
            figures["base"] = trials(run, "base")
        else:
            smoothrl.finetune(run, out=new, progress=False)
        return figures | {"head": trials(run), "final": trials(new)}


def two_rounds(task: str, seed: int) -> Figures:
    """Each has half of a usual run's episodes."""
    with tempfile.TemporaryDirectory() as folder:
        first = _train(_config(task, seed), Path(folder, "first"), 25, 125)
        new = Path(folder, "new")
        smoothrl.finetune(first, out=new, progress=False)
        config = {"train": {"seed": seed + 1000}}  # or it would meet the same start states again
        second = smoothrl.improve(
            config=merge(read_file(new / "config.yaml"), config),
            out=Path(folder, "second"),
            progress=False,
        )
        return {"final": trials(second["folder"], seed=seed)}


def _config(task: str, seed: int) -> Figures:
    config: Figures = {"environment": {"name": task}}
    if task in suite.TASKS or task == suite.PIXELS:
        config = suite.settings(task) | {"train": {"demos": [str(suite.demos(task))]}}
    return merge(config, read_arguments([f"train.seed={seed}", "eval.episodes=0"]))


def _train(config: Figures, out: Path, warmup: int, episodes: int) -> Path:
    lengths = {"train": {"warmup_episodes": warmup, "episodes": episodes}}
    smoothrl.improve(config=merge(config, lengths), out=out, progress=False)
    return out
