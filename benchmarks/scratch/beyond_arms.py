"""The built-in tasks that learn from scratch, and the example with a language model."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import smoothrl
from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import SEEDS, Figures
from smoothrl.config.settings import Settings, merge, read_file
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

_NO_TRIALS = {"eval": {"episodes": 0}}
_SCREENS = {  # which training never saw
    "tall": {"screen": [1080, 2400], "density": 420},
    "wide": {"screen": [1200, 1600], "density": 320},
}
_HYBRID = {
    "environment": {"kwargs": {"controller": "outside"}},
    "local": {"policy": "smoothrl.tasks.quadruped.local:Attitude", "control_hz": 500},
    "control": {"port": 0, "keys": False},
}


def cartpole() -> Figures:
    """Steps a second over a whole run's collection, with the learner at work."""
    figures = {}
    for name, envs, steps in (("one", 1, 150), ("many", 32, 8000)):
        config = {"environment": {"num_envs": envs}, "train": {"total_timesteps": steps}}
        with _trained("cartpole", SEEDS[0], config | _NO_TRIALS) as summary:
            figures[name] = _steps_a_second(RunFolder(Path(summary["folder"])).training)
    return figures


def phone() -> Figures:
    rows = []
    for seed in SEEDS:
        with _trained("phone", seed, {}) as summary:
            row = {name: summary[name]["success"] for name in ("base", "final")}
            for name, kwargs in _SCREENS.items():
                row[name] = _success(summary, {"environment": {"kwargs": kwargs}})
        rows.append({"seed": seed, **row})
    return {"rows": rows}


def quadruped() -> Figures:
    """The share of 100 trials that fail, on each seed. Each policy is trained as it runs."""
    rows = []
    for disturbance in ("pushes", "deck"):
        row = {"disturbance": disturbance, "local": [], "remote": [], "hybrid": []}
        for seed in SEEDS:
            with _trained_quadruped(seed, "inside", disturbance) as summary:
                row["hybrid"].append(1 - _success(summary, _HYBRID, episodes=100))
                row["local"].append(1 - _success(summary, _HYBRID, version="base", episodes=100))
            with _trained_quadruped(seed, "none", disturbance) as summary:
                row["remote"].append(1 - _success(summary, {}, episodes=100))
        rows.append(row)
    return {"rows": rows}


def sorter() -> Figures:
    """The lowest and the highest of the seeds' returns."""
    folder = ROOT / "examples" / "sorter"
    config = read_file(folder / "config.yaml") | {"python_path": [folder]}
    returns = {"base": [], "final": []}
    for seed in SEEDS:
        with _trained(None, seed, config) as summary:
            for name, found in returns.items():
                found.append(summary[name]["return"])
    return {name: [min(found), max(found)] for name, found in returns.items()}


@contextlib.contextmanager
def _trained(task: str | None, seed: int, config: Settings) -> Iterator[Figures]:
    """The summary of a run, whose folder lasts as long as the block."""
    config = merge(config, {"train": {"seed": seed}})
    with tempfile.TemporaryDirectory() as out:
        yield smoothrl.improve(task, config=config, out=out, progress=False)


def _trained_quadruped(
    seed: int, controller: str, disturbance: str
) -> contextlib.AbstractContextManager[Figures]:
    robot = {"kwargs": {"controller": controller, "disturbance": disturbance}}
    return _trained("quadruped", seed, {"environment": robot} | _NO_TRIALS)


def _success(summary: Figures, config: Settings, **options: Any) -> float:
    return smoothrl.evaluate(summary["folder"], config=config, progress=False, **options)["success"]


def _steps_a_second(recordings: Recordings) -> float:
    """Up to the start of the last episode, after which the actors run out of work one by one."""
    episodes = [recordings.read(index) for index in range(len(recordings))]
    starts = [episode.started_unix_ns / 1e9 for episode in episodes]
    last = max(starts)
    steps = 0.0
    for index, start in enumerate(starts):
        end = recordings.file(index).stat().st_mtime
        steps += len(episodes[index].frames) * min(1, (last - start) / (end - start))
    return steps / (last - min(starts))
