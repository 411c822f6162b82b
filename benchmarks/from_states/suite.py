"""The benchmark's tasks, and where their bases and demonstrations are."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import ROOT

HERE = Path(__file__).parent
WORK = ROOT / "runs" / "learned"
PIXELS = "act-pixels"  # the task of pixel_robot.py, whose base LeRobot trains
PIXELS_FRAMES = 48
PIXELS_HZ = 40
BUDGET = 4  # frames of delay


@dataclass(frozen=True)
class Task:
    """A robot, and how its base is cloned."""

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


def weights(name: str) -> Path:
    if name == PIXELS:  # too large for the repository
        return WORK / PIXELS / "pretrained_model"
    return HERE / "bases" / f"{name}.safetensors"


def demos(name: str) -> Path:
    return WORK / "demos" / name


def settings(name: str) -> dict[str, Any]:
    """The robot, its base, and the delay. Nothing about learning."""
    if name == PIXELS:
        robot = {"name": f"{__package__}.pixel_robot:Push", "kwargs": {"frames": PIXELS_FRAMES}}
        return {
            "environment": robot | {"sim": True, "action_mode": "delta"},
            "model": {"path": str(weights(name))},
            "timing": {"control_hz": PIXELS_HZ, "budget": BUDGET},
            "python_path": [str(ROOT)],
        }
    task = TASKS[name]
    return {
        "environment": {
            "name": f"{__package__}.robots:{task.robot}",
            "kwargs": {"frames": task.frames, **task.kwargs},
            "sim": True,
            "action_mode": task.action_mode,
        },
        "model": {
            "path": "smoothrl.tasks.flow:FlowPolicy",
            "kwargs": {"weights": str(weights(name))},
        },
        "timing": {"control_hz": task.control_hz, "budget": BUDGET},
        "python_path": [str(ROOT)],
    }


def together(names: list[str]) -> dict[str, Any]:
    """As `settings`, for one run on several tasks of a robot."""
    kwargs = {name: settings(name)["environment"]["kwargs"] for name in names}
    stated = settings(names[0])
    stated["environment"]["tasks"] = {n: {"prompt": n, "kwargs": kwargs[n]} for n in names}
    stated["model"] = {"path": f"{__package__}.policies:Bases", "kwargs": {"names": names}}
    return stated
