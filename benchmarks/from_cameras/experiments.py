"""One variant on one task and seed, through the product's own functions."""

import sys
import tempfile

import suite
from plan import LONG
from run_figures import Figures, learned, trials

import smoothrl
from smoothrl.config.settings import Settings
from smoothrl.launch.resolve import resolve

_WITH_DEMOS = ("default", "long", "blind", "true-positions", "released")
_WITHOUT_PICTURES = ("base", "blind", "true-positions")
_LONG = ("long", "no-demos", "true-positions", "released")


def run(variant: str, task: str, seed: int) -> Figures:
    config = settings(variant, task, seed)
    with tempfile.TemporaryDirectory() as out:
        summary = smoothrl.improve(config=config, out=out, progress=False)
        if variant == "base":
            return {"base": trials(out, "base")}
        return learned(out, summary)


def settings(variant: str, task: str, seed: int) -> Settings:
    train = {"seed": seed}
    config = suite.settings(task) | {"train": train, "eval": {"episodes": 0}}
    if variant in _WITH_DEMOS:
        if not suite.demos(task).exists():
            sys.exit(f"{suite.demos(task)} is missing; run {suite.HERE / 'prepare.py'}")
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
