"""Records demonstrations of push from pixels, and trains an ACT on them with lerobot-train."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.common import lerobot_act
from benchmarks.from_states import suite
from benchmarks.from_states.pixel_robot import IMAGE, SIDE, Push

_DEMOS = 100
_STEPS = 4000  # 20 minutes on one core


def scripted() -> Iterator[list[dict[str, Any]]]:
    """The expert's successes. It has a speed of its own in each episode, and a wobbling hand."""
    rng = np.random.default_rng(0)
    with Push(suite.PIXELS_FRAMES) as robot:
        while True:
            seen, _ = robot.reset(seed=int(rng.integers(2**31)))
            speed = rng.uniform(0.6, 1)
            wobble = np.zeros(3)
            frames = []
            is_over = False
            while not is_over:
                action = np.clip(robot.task.expert(), -1, 1).astype(np.float32)
                wobble = 0.9 * wobble + 0.2 * np.sqrt(1 - 0.9**2) * rng.standard_normal(3)
                action[:3] = np.clip(speed * action[:3] + wobble, -1, 1)
                frames.append(seen | {"action": action, "task": "push the puck to the goal"})
                seen, success, *endings, _ = robot.step(action)
                is_over = any(endings)
            if success:
                yield frames


def prepare() -> None:
    demos = suite.demos(suite.PIXELS)
    base = suite.weights(suite.PIXELS)
    if not demos.exists():
        episodes = itertools.islice(scripted(), _DEMOS)
        lerobot_act.record(episodes, [IMAGE], SIDE, suite.PIXELS_HZ, demos)
    if not base.exists():
        lerobot_act.train(demos, base.parent, _STEPS, batch_size=32)
