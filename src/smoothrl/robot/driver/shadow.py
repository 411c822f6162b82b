"""A driver that sends nothing."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.robot.driver.driver import Driver, Env, Step, raising_as
from smoothrl.robot.driver.looking import looker
from smoothrl.robot.driver.multitask import task_begun, task_for

_EPISODE_SEC = 10  # a robot that is sent nothing never ends an episode by itself


class ShadowDriver(Driver):
    """Never calls `step` or `safe_stop`, nor `reset` on hardware, since any of them may move it.

    It looks through the robot's `get_observation()`. Without one, a simulation stays at its start,
    and for hardware there is only a blank observation of the right shape.
    """

    def __init__(
        self,
        env: Env,
        config: EnvironmentConfig,
        has_base: bool,
        steps_per_frame: int,
        control_hz: float,
    ) -> None:
        super().__init__(env, config, has_base, steps_per_frame)
        self.watched: Driver = self  # the driver that the watchdog looks at
        self._look = looker(env)
        in_episode = _EPISODE_SEC * control_hz * steps_per_frame
        self._most_steps = min(self._most_steps, math.ceil(in_episode))
        self.is_blind = not (self._look or config.sim)

    def reset(self, seed: int, task: str = "") -> None:
        self._steps = 0
        if self.config.is_ours:
            super().reset(seed, task)
            self._look = looker(self._env)  # each task may have a simulation of its own
            return
        self.task = task or task_for(seed, self.config)
        if self._look:
            with self.watched.calling("get_observation", InputError):
                self._see(self._look())
            if self.task:
                self.task = task_begun(self.task, self.config, self.seen)
        else:
            with raising_as("observation_space.sample", InputError):
                self._see(_blank(self._env.observation_space.sample()))

    def look_again(self) -> bool:
        if self._look is None:
            return False
        with self.watched.calling("get_observation", SmoothRLError):
            self._see(self._look())
        return True

    def step(self, action: Array) -> Step:
        self._steps += 1
        self.look_again()
        return Step(
            executed=action,
            by_human=False,
            reward=0.0,
            terminated=False,
            truncated=self._steps >= self._most_steps,
            success=None,
            outcome_fixed=False,
            goal_offset=None,
        )

    def force_stop(self) -> None:
        pass


def _blank(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return {key: _blank(value) for key, value in sample.items()}
    if isinstance(sample, tuple):
        return tuple(map(_blank, sample))
    return sample if isinstance(sample, str) else np.zeros_like(sample)
