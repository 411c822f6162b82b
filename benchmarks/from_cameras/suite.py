"""The benchmark's tasks, and where their bases and demonstrations are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from views import CAMERAS

HERE = Path(__file__).resolve().parent
WORK = HERE.parents[1] / "runs" / "from-cameras"
CONTROL_HZ = 40


@dataclass(frozen=True)
class Task:
    frames: int
    targets: bool  # an action is a position, and not a motion
    noisy: bool  # its cameras
    held_out: bool = False  # no setting of the learner was ever chosen on it
    updates: int = 3000  # of behaviour cloning


TASKS = {
    "pick-place": Task(75, targets=False, noisy=False, updates=750),
    "peg-insert-side": Task(90, targets=True, noisy=True),
    "push": Task(75, targets=False, noisy=True, updates=750),
    "assembly": Task(90, targets=True, noisy=False),
    "stick-pull": Task(100, targets=True, noisy=True, held_out=True),
    "basketball": Task(90, targets=False, noisy=False, held_out=True),
}


def weights(name: str) -> Path:
    return HERE / "bases" / f"{name}.safetensors"


def demos(name: str) -> Path:
    return WORK / "demos" / f"{name}.hdf5"


def arm_kwargs(name: str) -> dict[str, Any]:
    task = TASKS[name]
    return {
        "task": f"{name}-v3",
        "frames": task.frames,
        "targets": task.targets,
        "noisy": task.noisy,
    }


def settings(name: str) -> dict[str, Any]:
    """The robot, its base, and the delay. Nothing about learning."""
    return {
        "environment": {
            "name": "arm:Arm",
            "kwargs": arm_kwargs(name),
            "sim": True,
            "action_mode": "position" if TASKS[name].targets else "delta",
        },
        "model": {
            "path": "smoothrl.tasks.camera_flow:CameraFlowPolicy",
            "kwargs": {"weights": str(weights(name)), "cameras": list(CAMERAS)},
        },
        "timing": {"control_hz": CONTROL_HZ, "budget": 4},
        "python_path": [str(HERE), str(HERE.parent)],
    }
