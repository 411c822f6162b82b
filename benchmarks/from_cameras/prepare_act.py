"""Makes the demonstrations of the task `act`, and has lerobot-train make its base."""

from typing import Any

from benchmarks.common import lerobot_act
from benchmarks.from_cameras import suite
from benchmarks.from_cameras.lerobot_arm import renamed
from benchmarks.from_cameras.scripted import demonstrations
from smoothrl.tasks.camera_cloning import Demo

_BATCH = 16


def frames_of(demo: Demo) -> list[dict[str, Any]]:
    columns = renamed(demo) | {"action": demo["actions"]}
    frames = []
    for t in range(len(demo["actions"])):
        frame = {key: column[t] for key, column in columns.items()}
        frames.append(frame | {"task": "push the puck to the goal"})
    return frames


def prepare() -> None:
    task = suite.TASKS[suite.ACT]
    demos = suite.demos(suite.ACT)
    base = suite.weights(suite.ACT)
    if not demos.exists():
        episodes = map(frames_of, demonstrations(task.kwargs))
        lerobot_act.record(episodes, task.cameras, task.kwargs["side"], task.control_hz, demos)
    if not base.exists():
        lerobot_act.train(demos, base.parent, task.updates, _BATCH)
