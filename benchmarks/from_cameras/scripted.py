"""Demonstrations of a Meta-World task, by its scripted expert."""

from itertools import islice
from typing import Any

import gymnasium
import numpy as np

from benchmarks.from_cameras.arm import HAND, Arm
from benchmarks.from_cameras.suite import DEMOS
from smoothrl.tasks.camera_cloning import Demo, columns
from smoothrl.tasks.cloning import demonstrate

_SHAKE = 0.07  # with much more, the experts seldom succeed at a frame of two steps


class Steered(gymnasium.Wrapper):
    """Takes the expert's deltas, and keeps the actions that the arm got for them in an episode."""

    def reset(self, **kwargs: Any) -> Any:
        self.actions = []
        return self.env.reset(**kwargs)

    def step(self, delta: Any) -> Any:
        self.actions.append(self.env.action_for(delta))
        return self.env.step(self.actions[-1])


def demonstrations(kwargs: dict[str, Any]) -> list[Demo]:
    """They hold the true positions too, which only a robot that reports them reads."""
    with Arm(**kwargs, positions=True) as arm:
        steered = Steered(arm)
        episodes = demonstrate(steered, lambda _: arm.world.expert(), HAND, _SHAKE)
        return [columns(seen, np.array(steered.actions)) for seen, _ in islice(episodes, DEMOS)]
