"""One variant on one task and seed, through the product's own functions."""

import tempfile
from statistics import fmean

import smoothrl
from benchmarks.common.figures import TRIALS, learned, rollbacks, trials, verdict
from benchmarks.common.processes import OPENPI, stock_openpi_server
from benchmarks.from_states import suite
from benchmarks.from_states.plan import WITHOUT_DEMOS
from benchmarks.harness.experiment import Figures
from smoothrl.config.settings import Settings, merge, read_arguments, read_file

_SLOW_MODEL = ["timing.control_hz=30", "timing.budget=5", "timing.latency_ms=150"]
_LENGTH = ["train.warmup_episodes=50", "train.episodes=250"]
_BY_TRIAL_EPISODES = 290  # after the default warm-up, as most built-in tasks have it
_SETTINGS = {
    "base": ["train.warmup_episodes=1", "train.episodes=0", "train.critic_warmup_updates=0"],
    "short": ["train.warmup_episodes=20", "train.episodes=100"],
    "virtual-clock": _SLOW_MODEL,
    "wall-clock": [*_SLOW_MODEL, "timing.clock=wall", "control.port=0"],
    "paper": ["train.algorithm=smoothrl"],
    "best-of-n": ["train.residual_bound=1e-4"],
}


def run(variant: str, task: str, seed: int) -> Figures:
    config = suite.settings(task)
    if variant not in WITHOUT_DEMOS:
        config["train"] = {"demos": [str(suite.demos(task))]}
    config = merge(config, read_arguments(_LENGTH))
    with tempfile.TemporaryDirectory() as out:
        summary = _train(config, out, seed, *_SETTINGS.get(variant, ()))
        if variant == "base":
            return {"base": trials(out, "base")}
        return learned(out, summary)


def built_in(task: str, seed: int) -> Figures:
    if task == "stock-server":
        with stock_openpi_server(seed) as url:
            model = {"path": url, "samples": 1, "first_samples": 1, "candidates": 1}
            return _beside_base(merge(read_file(OPENPI / "config.yaml"), {"model": model}), seed)
    config = {"environment": {"name": task}}
    if task == "zero-noise":
        model = {"path": f"{__package__}.policies:ZeroNoise"}
        config = {"environment": {"name": "pick-throw"}, "model": model}
    return _beside_base(config | {"train": {"episodes": _BY_TRIAL_EPISODES}}, seed)


def stock_server(task: str, seed: int) -> Figures:
    """The config says only where the server is, and under which key it takes the state."""
    with stock_openpi_server(seed) as url:
        model = {"path": url, "inputs": {"observation/state": "state"}}
        config = {"environment": {"name": task}, "model": model}
        return _beside_base(config, seed)


def demo(task: str, seed: int) -> Figures:
    """A built-in task with its own length, as `smoothrl demo` runs it."""
    figures = _beside_base({"environment": {"name": task}}, seed)
    return figures | {"training": fmean(map(int, figures["outcomes"]))}


def one_head(tasks: list[str], seed: int) -> Figures:
    """The defaults give each task the episodes of a run of its own."""
    config = suite.together(tasks) | {"train": {"demos": [str(suite.demos(t)) for t in tasks]}}
    with tempfile.TemporaryDirectory() as out:
        training = _train(config, out, seed)["training"]["tasks"]
        final = smoothrl.evaluate(out, episodes=TRIALS * len(tasks), progress=False)["tasks"]
        return {
            "final": {t: {key: final[t][key] for key in ("success", "trials")} for t in tasks},
            "training": {t: training[t]["success"] for t in tasks},
            "rollbacks": rollbacks(out),
        }


def _beside_base(config: Settings, seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as out:
        summary = _train(config, out, seed)
        return {"base": trials(out, "base"), **learned(out, summary), **verdict(out)}


def _train(config: Settings, out: str, seed: int, *stated: str) -> Figures:
    config = merge(config, read_arguments([*stated, f"train.seed={seed}", "eval.episodes=0"]))
    return smoothrl.improve(config=config, out=out, progress=False)
