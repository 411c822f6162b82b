"""Records demonstrations of push from pixels, and trains an ACT on them with lerobot-train.

.venv-lerobot/bin/python benchmarks/learned/pixels/prepare.py

It needs lerobot[dataset]==0.6.1, accelerate and metaworld==3.1.2. Run again, it keeps a finished
dataset, and trains on from the last checkpoint. To train longer, raise STEPS and delete
runs/learned/act-pixels/pretrained_model.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2]))

import lerobot_act
import numpy as np
import yaml
from robot import IMAGE, SIDE, Push

HERE = Path(__file__).resolve().parent
WORK = HERE.parents[2] / "runs" / "learned"
CONFIG = yaml.safe_load((HERE / "config.yaml").read_text())
DEMOS, STEPS = 100, 4000


def scripted() -> Iterator[list[dict[str, Any]]]:
    """The expert's successes. It has a speed of its own in each episode, and a wobbling hand."""
    rng = np.random.default_rng(0)
    with Push(**CONFIG["environment"]["kwargs"]) as robot:
        while True:
            seen, frames = robot.reset(seed=int(rng.integers(2**31)))[0], []
            speed, wobble, is_over = rng.uniform(0.6, 1), np.zeros(3), False
            while not is_over:
                action = np.clip(robot.task.expert(), -1, 1).astype(np.float32)
                wobble = 0.9 * wobble + 0.2 * np.sqrt(1 - 0.9**2) * rng.standard_normal(3)
                action[:3] = np.clip(speed * action[:3] + wobble, -1, 1)
                frames.append(seen | {"action": action, "task": "push the puck to the goal"})
                seen, success, *endings, _ = robot.step(action)
                is_over = any(endings)
            if success:
                yield frames


if __name__ == "__main__":
    demos, base = WORK / "demos" / "act-pixels", WORK / "act-pixels"
    if not demos.exists():
        episodes = itertools.islice(scripted(), DEMOS)
        lerobot_act.record(episodes, [IMAGE], SIDE, CONFIG["timing"]["control_hz"], demos)
    if not (base / "pretrained_model").exists():
        lerobot_act.train(demos, base, STEPS, batch_size=32)
