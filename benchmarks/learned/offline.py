"""Relearning and fine-tuning, through the product's own functions."""

import tempfile
from pathlib import Path
from typing import Any

import suite
from run_figures import TRIALS, Figures

import smoothrl
from smoothrl.config.settings import merge, read_arguments, read_file


def relearn(task: str, seed: int) -> Figures:
    """From 200 episodes of warm-up, in which no head ran."""
    with tempfile.TemporaryDirectory() as folder:
        recorded = _train(_config(task, seed), Path(folder, "warm-up"), 200, 0)
        summary = smoothrl.relearn(recorded, out=Path(folder, "new"), progress=False)
        return {"final": _trials(summary["folder"]), "held_out": summary["held_out"]}


def finetune(task: str, seed: int) -> Figures:
    """With the defaults, ACT would take hours on a CPU. Each machine trains its own first base."""
    options = {"steps": 1000, "batch_size": 32} if task == suite.PIXELS else {}
    with tempfile.TemporaryDirectory() as folder:
        run = _train(_config(task, seed), Path(folder, "run"), 50, 250)
        smoothrl.finetune(run, out=(new := Path(folder, "new")), progress=False, **options)
        base = {"base": _trials(run, version="base")} if options else {}
        return base | {"head": _trials(run), "final": _trials(new)}


def two_rounds(task: str, seed: int) -> Figures:
    """Each has half of a usual run's episodes."""
    with tempfile.TemporaryDirectory() as folder:
        first = _train(_config(task, seed), Path(folder, "first"), 25, 125)
        smoothrl.finetune(first, out=(new := Path(folder, "new")), progress=False)
        config = {"train": {"seed": seed + 1000}}  # or it would meet the same start states again
        second = smoothrl.improve(
            config=merge(read_file(new / "config.yaml"), config),
            out=Path(folder, "second"),
            progress=False,
        )
        return {"final": _trials(second["folder"], seed=seed)}


def _config(task: str, seed: int) -> Figures:
    config: Figures = {"environment": {"name": task}}
    if task in suite.TASKS or task == suite.PIXELS:
        config = suite.settings(task) | {"train": {"demos": [str(suite.demos(task))]}}
    return merge(config, read_arguments([f"train.seed={seed}", "eval.episodes=0"]))


def _train(config: Figures, out: Path, warmup: int, episodes: int) -> Path:
    lengths = {"train": {"warmup_episodes": warmup, "episodes": episodes}}
    smoothrl.improve(config=merge(config, lengths), out=out, progress=False)
    return out


def _trials(folder: Path, **which: Any) -> Figures:
    result = smoothrl.evaluate(folder, episodes=TRIALS, progress=False, **which)
    return {name: result[name] for name in ("success", "trials")}
