"""The built-in tasks that learn from scratch, and the example with a language model."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import smoothrl
from smoothrl.config.settings import merge, read_file
from smoothrl.storage.run_folder import RunFolder

SCREENS = {"1080 x 2400": ([1080, 2400], 420), "1200 x 1600": ([1200, 1600], 320)}
HYBRID = {
    "environment": {"kwargs": {"controller": "outside"}},
    "local": {"policy": "smoothrl.tasks.quadruped.local:Attitude", "control_hz": 500},
    "control": {"port": 0, "keys": False},
}


def train(task: str, seed: int, folder: Path, **sections) -> dict:
    config = {**sections, "train": {"seed": seed, **sections.get("train", {})}}
    return smoothrl.improve(task, config=config, out=folder, progress=False)


def evaluate(folder: Path, config: dict, **options) -> dict:
    return smoothrl.evaluate(folder, config=config, progress=False, **options)


def cartpole(seed: int, folder: Path) -> dict:
    """Steps a second over a whole run's collection, with the learner at work. Run it alone."""
    figures = {}
    for actors, steps in ((1, 150), (32, 8000)):
        run = RunFolder(folder / str(actors))
        stated = {"environment": {"num_envs": actors}, "eval": {"episodes": 0}}
        train("cartpole", seed, run.path, train={"total_timesteps": steps}, **stated)
        episodes = [run.training.read(i) for i in range(len(run.training))]
        # Up to the start of the last episode, after which the actors run out of work one by one.
        first, last = (pick(e.started_unix_ns for e in episodes) / 1e9 for pick in (min, max))
        done = 0.0
        for episode, file in zip(episodes, sorted(run.training.folder.glob("*.mcap")), strict=True):
            start, end = episode.started_unix_ns / 1e9, file.stat().st_mtime
            done += len(episode.frames) * min(1, (last - start) / (end - start))
        figures[f"{actors} a second"] = round(done / (last - first), 1)
    return figures | {"ratio": round(figures["32 a second"] / figures["1 a second"], 1)}


def phone(seed: int, folder: Path) -> dict:
    summary = train("phone", seed, folder)
    figures = {name: summary[name]["success"] for name in ("base", "final")}
    for name, (screen, density) in SCREENS.items():
        other = {"environment": {"kwargs": {"screen": screen, "density": density}}}
        figures[name] = evaluate(folder, other)["success"]
    return figures


def quadruped(seed: int, folder: Path, disturbance: str = "pushes") -> dict:
    """The share of 100 trials that fail, and their return. Each policy is trained as it runs."""
    figures = {}
    for name, controller in (("hybrid", "inside"), ("all remote", "none")):
        robot = {"kwargs": {"controller": controller, "disturbance": disturbance}}
        stated = {"environment": robot, "eval": {"episodes": 0}}
        train("quadruped", seed, run := folder / controller, **stated)
        loop = HYBRID if name == "hybrid" else {}
        figures[name] = evaluate(run, loop, episodes=100)
        if name == "hybrid":
            figures["local alone"] = evaluate(run, loop, version="base", episodes=100)
    return {
        name: (round(1 - v["success"], 2), round(v["return"], 1)) for name, v in figures.items()
    }


def deck(seed: int, folder: Path) -> dict:
    return quadruped(seed, folder, "deck")


def sorter(seed: int, folder: Path) -> dict:
    config = Path(__file__).parents[1] / "examples" / "sorter" / "config.yaml"
    stated = merge(read_file(config), {"train": {"seed": seed}, "python_path": [config.parent]})
    summary = smoothrl.improve(config=stated, out=folder, progress=False)
    return {name: summary[name]["return"] for name in ("base", "final")}


def run(task: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        return globals()[task](seed, Path(scratch, "run"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("cartpole", "phone", "quadruped", "deck", "sorter"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        found = pool.map(run, [arguments.task] * len(arguments.seeds), arguments.seeds)
        for seed, figures in zip(arguments.seeds, found, strict=True):
            print(f"{arguments.task} {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
