"""The benchmark's tasks, and where their bases and demonstrations are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import robots

from smoothrl.config.settings import read_file
from smoothrl.tasks.flow import FlowPolicy

HERE = Path(__file__).parent
WORK = HERE.parents[1] / "runs" / "learned"
PIXELS = "act-pixels"  # the task of pixels/, whose base LeRobot trains


@dataclass(frozen=True)
class Task:
    robot: str  # a class of robots.py
    frames: int
    demos: int
    control_hz: float
    held_out: bool = False  # no setting was ever chosen on it
    kwargs: dict[str, Any] = field(default_factory=dict)
    action_mode: str = "delta"
    updates: int = 6000  # of behaviour cloning


def _meta_world(name: str, frames: int, demos: int, held_out: bool = False) -> dict[str, Task]:
    return {name: Task("MetaWorld", frames, demos, 80, held_out, {"task": f"{name}-v3"})}


TASKS = {
    **_meta_world("peg-insert-side", 150, 30),
    **_meta_world("pick-place", 120, 20),
    **_meta_world("push", 120, 20),
    **_meta_world("basketball", 150, 40, held_out=True),
    **_meta_world("coffee-pull", 120, 10, held_out=True),
    **_meta_world("stick-pull", 180, 40, held_out=True),
    "push-t": Task("PushT", 300, 206, 10, action_mode="position", updates=20_000),
    "cube-sideways": Task(
        "OGBench", 80, 60, 20, kwargs={"task": "cube-single-singletask-task1-v0"}
    ),
    "cube-diagonal": Task("OGBench", 80, 60, 20, True, {"task": "cube-single-singletask-task4-v0"}),
    "franka-pick": Task("FrankaPick", 50, 20, 10, held_out=True),
}


def robot(name: str) -> robots.Benchmark:
    task = TASKS[name]
    return getattr(robots, task.robot)(frames=task.frames, **task.kwargs)


def weights(name: str) -> Path:
    return HERE / "bases" / f"{name}.safetensors"


def base(name: str) -> FlowPolicy:
    return FlowPolicy(weights(name))


class Bases:
    """One base for several tasks, as a VLA is: the prompt picks the policy cloned for it."""

    def __init__(self, names: list[str]) -> None:
        self._bases = {name: base(name) for name in names}

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self._bases[obs["prompt"]].infer(obs)

    def infer_batch(self, batch: list[dict[str, Any]]) -> Any:
        (prompt,) = {obs["prompt"] for obs in batch}
        return self._bases[prompt].infer_batch(batch)


def together(names: list[str]) -> dict[str, Any]:
    """As `settings`, for one run on several tasks of a robot."""
    kwargs = {name: settings(name)["environment"]["kwargs"] for name in names}
    stated = settings(names[0])
    stated["environment"]["tasks"] = {n: {"prompt": n, "kwargs": kwargs[n]} for n in names}
    return stated | {"model": {"path": "suite:Bases", "kwargs": {"names": names}}}


def demos(name: str) -> Path:
    return WORK / "demos" / name


def settings(name: str) -> dict[str, Any]:
    """The robot, its base, and the delay. Nothing about learning."""
    if name == PIXELS:
        return read_file(HERE / "pixels" / "config.yaml") | {
            "python_path": [str(HERE / "pixels"), str(HERE)]
        }
    task = TASKS[name]
    return {
        "environment": {
            "name": f"robots:{task.robot}",
            "kwargs": {"frames": task.frames, **task.kwargs},
            "sim": True,
            "action_mode": task.action_mode,
        },
        "model": {
            "path": "smoothrl.tasks.flow:FlowPolicy",
            "kwargs": {"weights": str(weights(name))},
        },
        "timing": {"control_hz": task.control_hz, "budget": 4},
        "python_path": [str(HERE)],
    }
