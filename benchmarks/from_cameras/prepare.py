"""Makes each task's demonstrations, and clones any base that bases/ does not have.

python benchmarks/from_cameras/prepare.py [--push-t pusht_cchi_v7_replay.zarr] [TASK ...]
"""

import argparse
import json
import pkgutil
import sys
from itertools import islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import aloha_expert
import h5py
import push_t
import scripted
import suite
import torch
from aloha import Aloha
from safetensors.torch import save_file

from smoothrl.tasks.camera_cloning import Demo, clone

_CLONED = [name for name in suite.TASKS if name != suite.ACT]


def record(name: str, push_t_store: Path | None) -> list[Demo]:
    kwargs = suite.TASKS[name].kwargs
    if name == "push-t":
        return list(push_t.demonstrations(push_t_store))
    if name == "aloha":
        with Aloha(**kwargs) as robot:
            return list(islice(aloha_expert.demonstrations(robot), suite.DEMOS))
    return scripted.demonstrations(kwargs)


def save(demos: list[Demo], path: Path, control_hz: int) -> None:
    """In robomimic's layout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with h5py.File(partial, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"control_freq": control_hz})
        for i, demo in enumerate(demos):
            data[f"demo_{i}/actions"] = demo["actions"]
            for key in demo.keys() - {"actions"}:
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


def prepare(name: str, push_t_store: Path | None) -> None:
    task = suite.TASKS[name]
    if not suite.demos(name).exists():
        if name == "push-t" and not push_t_store:
            print("push-t is left out: --push-t names its demonstrations", file=sys.stderr)
            return
        save(record(name, push_t_store), suite.demos(name), task.control_hz)
    if not suite.weights(name).exists():
        with pkgutil.resolve_name(task.robot)(**task.kwargs) as robot:
            space = robot.action_space
        weights = clone(load(suite.demos(name)), task.cameras, space, task.updates, task.targets)
        save_file(weights, suite.weights(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=_CLONED, metavar="TASK")
    parser.add_argument("--push-t", type=Path)
    arguments = parser.parse_args()
    if not set(arguments.tasks) <= set(_CLONED):
        parser.error(f"choose from {', '.join(_CLONED)}")
    torch.set_num_threads(1)
    for name in arguments.tasks:
        prepare(name, arguments.push_t)
