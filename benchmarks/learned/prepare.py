"""Makes each task's demonstrations, and clones any base that bases/ does not have.

python benchmarks/learned/prepare.py [--push-t pusht_cchi_v7_replay.zarr]
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import suite
from robots import PushT
from safetensors.numpy import save_file

from smoothrl.tasks.cloning import clone, demonstrate


def scripted(name: str) -> Iterator[tuple[Any, Any]]:
    robot = suite.robot(name)
    return demonstrate(robot, lambda _: robot.expert(), hand=3)


def human(store: Path) -> Iterator[tuple[Any, Any]]:
    """Chi et al.'s demonstrations of Push-T, from Diffusion Policy."""
    import zarr

    states, actions, ends = (
        zarr.open_array(store / part, mode="r")[:]
        for part in ("data/state", "data/action", "meta/episode_ends")
    )
    for start, end in itertools.pairwise([0, *ends]):
        yield PushT.state(states[start:end]), actions[start : end - 1]


def prepare(name: str, push_t: Path | None) -> None:
    task, folder = suite.TASKS[name], suite.demos(name)
    if not folder.exists():
        source = human(push_t) if task.robot == "PushT" else scripted(name)
        (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for i, (states, actions) in enumerate(itertools.islice(source, task.demos)):
            np.savez(partial / f"{i:03}.npz", observations=states, actions=actions)
        partial.rename(folder)
    if not suite.weights(name).exists():
        files = map(np.load, sorted(folder.iterdir()))
        demos = [(file["observations"], file["actions"]) for file in files]
        space, relative = suite.robot(name).action_space, task.action_mode == "position"
        save_file(clone(demos, space, relative, task.updates), suite.weights(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--push-t", type=Path)
    arguments = parser.parse_args()
    for name, task in suite.TASKS.items():
        if task.robot != "PushT" or arguments.push_t:
            prepare(name, arguments.push_t)
