"""Makes a task's demonstrations, and clones its base if bases/ does not have it."""

import json
import pkgutil
from itertools import islice
from pathlib import Path

import h5py
import torch
from safetensors.torch import save_file

from benchmarks.from_cameras import aloha_expert, push_t, scripted, suite
from benchmarks.from_cameras.aloha import Aloha
from benchmarks.from_states.prepare import push_t_store
from smoothrl.tasks.camera_cloning import Demo, clone


def record(name: str) -> list[Demo]:
    kwargs = suite.TASKS[name].kwargs
    if name == "push-t":
        return list(push_t.demonstrations(push_t_store()))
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


def prepare(name: str) -> None:
    torch.set_num_threads(1)
    task = suite.TASKS[name]
    if not suite.demos(name).exists():
        save(record(name), suite.demos(name), task.control_hz)
    if not suite.weights(name).exists():
        with pkgutil.resolve_name(task.robot)(**task.kwargs) as robot:
            space = robot.action_space
        weights = clone(load(suite.demos(name)), task.cameras, space, task.updates, task.targets)
        save_file(weights, suite.weights(name))
