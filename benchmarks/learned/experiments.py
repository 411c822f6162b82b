"""One variant on one task and seed, through the product's own functions."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import suite
from run_figures import TRIALS, Figures, learned, trials

import smoothrl
from smoothrl.config.settings import merge, read_arguments, read_file
from smoothrl.storage.run_folder import RunFolder

_OPENPI = suite.HERE.parents[1] / "examples" / "openpi"
_SLOW_MODEL = ["timing.control_hz=30", "timing.budget=5", "timing.latency_ms=150"]
_LENGTH = ["train.warmup_episodes=50", "train.episodes=250"]
_SETTINGS = {
    "base": ["train.warmup_episodes=1", "train.episodes=0", "train.critic_warmup_updates=0"],
    "short": ["train.warmup_episodes=20", "train.episodes=100"],
    "virtual-clock": _SLOW_MODEL,
    "wall-clock": [*_SLOW_MODEL, "timing.clock=wall", "control.port=0"],
    "paper": ["train.algorithm=smoothrl"],
    "best-of-n": ["train.residual_bound=1e-4"],
}


def run(variant: str, task: str, seed: int) -> Figures:
    with contextlib.ExitStack() as stack:
        if variant == "built-in":
            config = stack.enter_context(_built_in(task, seed))
        else:
            config = suite.settings(task)
        if variant not in ("base", "built-in", "no-demos", "paper"):
            if not suite.demos(task).exists():
                sys.exit(
                    f"{suite.demos(task)} is missing; docs/learned/README.md says what makes it"
                )
            config["train"] = {"demos": [str(suite.demos(task))]}
        stated = [*_LENGTH, *_SETTINGS.get(variant, ()), f"train.seed={seed}", "eval.episodes=0"]
        out = stack.enter_context(tempfile.TemporaryDirectory())
        config = merge(config, read_arguments(stated))
        summary = smoothrl.improve(config=config, out=out, progress=False)
        figures = {"base": trials(out, "base")} if variant in ("base", "built-in") else {}
        if variant == "base":
            return figures
        return figures | learned(out, summary)


def one_head(tasks: list[str], seed: int, *stated: str) -> Figures:
    """The defaults give each task the episodes of a run of its own."""
    config = suite.together(tasks) | {"train": {"demos": [str(suite.demos(t)) for t in tasks]}}
    config = merge(config, read_arguments([*stated, f"train.seed={seed}", "eval.episodes=0"]))
    with tempfile.TemporaryDirectory() as out:
        summary = smoothrl.improve(config=config, out=out, progress=False)
        final = smoothrl.evaluate(out, episodes=TRIALS * len(tasks), progress=False)
        events = RunFolder(Path(out)).registry().events()
        return {
            "final": {t: {k: final["tasks"][t][k] for k in ("success", "trials")} for t in tasks},
            "training": {t: summary["training"]["tasks"][t]["success"] for t in tasks},
            "rollbacks": sum(event["action"] == "rollback" for event in events),
        }


@contextlib.contextmanager
def _built_in(task: str, seed: int) -> Iterator[Figures]:
    if task != "stock-server":
        yield {"environment": {"name": task}}
        return
    command = [sys.executable, _OPENPI / "stock_server.py", "--port=0", f"--seed={seed}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            model = dict.fromkeys(("samples", "first_samples", "candidates"), 1)
            model["path"] = server.stdout.readline().split()[-1]
            yield merge(read_file(_OPENPI / "config.yaml"), {"model": model})
        finally:
            server.kill()
