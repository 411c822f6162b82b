"""One variant on one task and seed, through the product's own functions."""

import tempfile

import smoothrl
from benchmarks.common.figures import learned, trials, verdict
from benchmarks.from_cameras import suite
from benchmarks.from_cameras.plan import LONG, WITH_DEMOS
from benchmarks.harness.experiment import Figures
from smoothrl.config.settings import Settings
from smoothrl.launch.resolve import resolve

_WITHOUT_PICTURES = ("base", "blind", "true-positions")
_LONG = ("long", "no-demos", "true-positions")


def run(variant: str, task: str, seed: int) -> Figures:
    config = settings(variant, task, seed)
    with tempfile.TemporaryDirectory() as out:
        summary = smoothrl.improve(config=config, out=out, progress=False)
        if variant == "base":
            return {"base": trials(out, "base")}
        figures = learned(out, summary)
        return figures | verdict(out) if variant == "default" else figures


def settings(variant: str, task: str, seed: int) -> Settings:
    train = {"seed": seed}
    config = suite.settings(task) | {"train": train, "eval": {"episodes": 0}}
    if variant in WITH_DEMOS:
        train["demos"] = [str(suite.demos(task))]
    if variant in _WITHOUT_PICTURES:
        train["ignore"] = list(suite.TASKS[task].cameras)
    if variant in _LONG:
        train["episodes"] = LONG - resolve([config]).train.warmup_episodes
    if variant == "true-positions":
        config["environment"]["kwargs"]["positions"] = True
    if variant == "base":
        # The trials need a run's folder, and this is the shortest run.
        train["warmup_episodes"] = 1
        train["episodes"] = 0
    return config
