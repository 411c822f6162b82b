"""Makes a task's demonstrations, and clones its base if bases/ does not have it."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from benchmarks.from_states import suite
from benchmarks.from_states.robots import PushT, make_robot
from smoothrl.tasks.cloning import clone, demonstrate


def push_t_store() -> Path:
    if "PUSH_T" not in os.environ:
        sys.exit("push-t needs its demonstrations; set PUSH_T to pusht_cchi_v7_replay.zarr")
    return Path(os.environ["PUSH_T"])


def scripted(name: str) -> Iterator[tuple[Any, Any]]:
    robot = make_robot(name)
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


def prepare(*names: str) -> None:
    for name in names:
        if not suite.demos(name).exists():
            _record(name)
        if not suite.weights(name).exists():
            _clone(name)


def _record(name: str) -> None:
    task = suite.TASKS[name]
    source = human(push_t_store()) if task.robot == "PushT" else scripted(name)
    partial = suite.demos(name).with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    for i, (states, actions) in enumerate(itertools.islice(source, task.demos)):
        np.savez(partial / f"{i:03}.npz", observations=states, actions=actions)
    partial.rename(suite.demos(name))


def _clone(name: str) -> None:
    task = suite.TASKS[name]
    files = map(np.load, sorted(suite.demos(name).iterdir()))
    demos = [(file["observations"], file["actions"]) for file in files]
    is_relative = task.action_mode == "position"
    weights = clone(demos, make_robot(name).action_space, is_relative, task.updates)
    save_file(weights, suite.weights(name))
