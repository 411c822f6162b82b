"""The benchmark's tasks, and where their bases and demonstrations are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import ROOT

HERE = Path(__file__).resolve().parent
WORK = ROOT / "runs" / "from-cameras"
DEMOS = 50  # of each task that has a scripted expert
ACT = "act"  # the task whose base LeRobot trains


@dataclass(frozen=True)
class Task:
    """A robot, and how its base is cloned."""

    robot: str
    kwargs: dict[str, Any]
    cameras: tuple[str, ...]
    control_hz: int
    targets: int  # the first so many numbers of an action are targets for those of the state
    held_out: bool = False  # no setting of the learner was ever chosen on it
    updates: int = 3000  # of behaviour cloning
    policy: str = "smoothrl.tasks.camera_flow:CameraFlowPolicy"


def _meta_world(name: str, frames: int, targets: bool, noisy: bool, **rest: Any) -> Task:
    kwargs = {"task": f"{name}-v3", "frames": frames, "targets": targets, "noisy": noisy}
    return Task(
        f"{__package__}.arm:Arm", kwargs, ("front", "wrist"), 40, 3 if targets else 0, **rest
    )


META_WORLD = {
    "pick-place": _meta_world("pick-place", 75, targets=False, noisy=False, updates=750),
    "peg-insert-side": _meta_world("peg-insert-side", 90, targets=True, noisy=True),
    "push": _meta_world("push", 75, targets=False, noisy=True, updates=750),
    "assembly": _meta_world("assembly", 90, targets=True, noisy=False),
    "stick-pull": _meta_world("stick-pull", 100, targets=True, noisy=True, held_out=True),
    "basketball": _meta_world("basketball", 90, targets=False, noisy=False, held_out=True),
}
OTHERS = {
    "push-t": Task(f"{__package__}.push_t:PushT", {"frames": 300}, ("top",), 10, 2, updates=12_000),
    "aloha": Task(
        f"{__package__}.aloha:Aloha",
        {"frames": 200},
        ("top", "right_wrist"),
        control_hz=25,
        targets=14,
        updates=6000,
        policy=f"{__package__}.mean_policy:MeanPolicy",
    ),
    ACT: Task(
        f"{__package__}.lerobot_arm:make",
        META_WORLD["push"].kwargs | {"noisy": False, "side": 64},
        ("observation.images.front", "observation.images.wrist"),
        control_hz=40,
        targets=0,
        updates=3000,
    ),
}
TASKS = META_WORLD | OTHERS


def weights(name: str) -> Path:
    if name == ACT:  # too large for the repository
        return WORK / ACT / "pretrained_model"
    return HERE / "bases" / f"{name}.safetensors"


def demos(name: str) -> Path:
    return WORK / "demos" / (name if name == ACT else f"{name}.hdf5")


def settings(name: str) -> dict[str, Any]:
    """The robot, its base, and the delay. Nothing about learning."""
    task = TASKS[name]
    cloned = {
        "path": task.policy,
        "kwargs": {"weights": str(weights(name)), "cameras": list(task.cameras)},
    }
    return {
        "environment": {
            "name": task.robot,
            "kwargs": dict(task.kwargs),
            "sim": True,
            "action_mode": "position" if task.targets else "delta",
        },
        "model": {"path": str(weights(name))} if name == ACT else cloned,
        "timing": {"control_hz": task.control_hz, "budget": 4},
        "python_path": [str(ROOT)],
    }
