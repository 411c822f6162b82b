"""Makes the demonstrations of the task `act`, and has lerobot-train make its base.

.venv-lerobot/bin/python benchmarks/from_cameras/prepare_act.py
"""

import sys
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))

import lerobot_act
import suite
from lerobot_arm import renamed
from scripted import demonstrations

from smoothrl.tasks.camera_cloning import Demo

_BATCH = 16


def frames_of(demo: Demo) -> list[dict[str, Any]]:
    columns = renamed(demo) | {"action": demo["actions"]}
    frames = []
    for t in range(len(demo["actions"])):
        frame = {key: column[t] for key, column in columns.items()}
        frames.append(frame | {"task": "push the puck to the goal"})
    return frames


if __name__ == "__main__":
    task, demos, base = suite.TASKS[suite.ACT], suite.demos(suite.ACT), suite.weights(suite.ACT)
    if not demos.exists():
        episodes = map(frames_of, demonstrations(task.kwargs))
        lerobot_act.record(episodes, task.cameras, task.kwargs["side"], task.control_hz, demos)
    if not base.exists():
        lerobot_act.train(demos, base.parent, task.updates, _BATCH)
