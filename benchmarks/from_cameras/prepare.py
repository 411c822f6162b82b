"""Makes each task's demonstrations, and clones any base that bases/ does not have.

python benchmarks/from_cameras/prepare.py [TASK ...]
"""

import argparse
import json
import sys
from itertools import islice
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))

import gymnasium
import h5py
import numpy as np
import suite
import torch
from arm import HAND, Arm
from safetensors.torch import save_file
from views import CAMERAS

from smoothrl.tasks.camera_cloning import Demo, clone, columns
from smoothrl.tasks.cloning import demonstrate

_DEMOS = 50
_SHAKE = 0.07  # with much more, the experts seldom succeed at a frame of two steps


class Steered(gymnasium.Wrapper):
    """Takes the expert's deltas, and keeps the actions that the arm got for them in an episode."""

    def reset(self, **kwargs: Any) -> Any:
        self.actions = []
        return self.env.reset(**kwargs)

    def step(self, delta: Any) -> Any:
        self.actions.append(self.env.action_for(delta))
        return self.env.step(self.actions[-1])


def record(name: str) -> list[Demo]:
    """They hold the true positions too, which only a robot that reports them reads."""
    with Arm(**suite.arm_kwargs(name), positions=True) as arm:
        steered = Steered(arm)
        episodes = demonstrate(steered, lambda _: arm.world.expert(), HAND, _SHAKE)
        return [columns(seen, np.array(steered.actions)) for seen, _ in islice(episodes, _DEMOS)]


def save(demos: list[Demo], path: Path) -> None:
    """In robomimic's layout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with h5py.File(partial, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"control_freq": suite.CONTROL_HZ})
        for i, demo in enumerate(demos):
            data[f"demo_{i}/actions"] = demo["actions"]
            for key in ("state", "objects", *CAMERAS):
                data[f"demo_{i}/obs/{key}"] = demo[key]
    partial.rename(path)


def load(path: Path) -> list[Demo]:
    demos = []
    with h5py.File(path) as file:
        for i in range(len(file["data"])):
            stored = file[f"data/demo_{i}"]
            demo = {key: array[()] for key, array in stored["obs"].items()}
            demos.append(demo | {"actions": stored["actions"][()]})
    return demos


def prepare(name: str) -> None:
    if not suite.demos(name).exists():
        save(record(name), suite.demos(name))
    if not suite.weights(name).exists():
        task = suite.TASKS[name]
        with Arm(**suite.arm_kwargs(name)) as arm:
            space = arm.action_space
        targets = HAND if task.targets else 0
        weights = clone(load(suite.demos(name)), CAMERAS, space, task.updates, targets)
        save_file(weights, suite.weights(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(suite.TASKS), metavar="TASK")
    names = parser.parse_args().tasks
    if not set(names) <= set(suite.TASKS):
        parser.error(f"choose from {', '.join(suite.TASKS)}")
    torch.set_num_threads(1)
    for name in names:
        prepare(name)
