"""Meta-World as a real arm reports itself: its hand, its gripper and two small cameras."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from benchmarks.from_cameras.views import CAMERAS, SIDE, Views
from benchmarks.from_states.robots import MetaWorld

HAND = 3  # the first numbers of the state and of an action; the next is the gripper

_STEPS = 2  # of the simulator, in a frame
_REACH_M = 0.01 * _STEPS  # the furthest that the hand's set point moves in a frame
_LOWEST = np.array([-0.5, 0.4, 0, -1], np.float32)
_HIGHEST = np.array([0.5, 1, 0.5, 1], np.float32)
_OWN = HAND + 1  # numbers of Meta-World's state that are the robot's own


class Arm(gymnasium.Env[Any, Any]):
    """An episode ends at its first success, or after `frames`.

    With `targets`, an action holds a position for the hand (m), and otherwise its motion.
    With `positions`, the observation gains `objects`: the true poses of the objects, and the goal.
    """

    def __init__(
        self,
        task: str,
        frames: int,
        targets: bool,
        noisy: bool,
        positions: bool = False,
        side: int = SIDE,
    ) -> None:
        self.world = MetaWorld(task, _STEPS * frames)
        self._views = Views(self.world.sim.model, self.world.sim.data, noisy, side)
        self._targets = targets
        self._positions = positions
        self.action_space = Box(_LOWEST, _HIGHEST) if targets else self.world.action_space
        spaces = dict.fromkeys(CAMERAS, Box(0, 255, (side, side, 3), np.uint8))
        spaces["state"] = Box(-np.inf, np.inf, (_OWN,), np.float32)
        if positions:
            size = self.world.observation_space.shape[0] - _OWN
            spaces["objects"] = Box(-np.inf, np.inf, (size,), np.float32)
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        state, info = self.world.reset(seed=int(self.np_random.integers(2**31)))
        self._views.start_episode(self.np_random)
        return self._observe(state), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        delta = np.array(action, np.float64)
        if self._targets:
            delta[:HAND] = (delta[:HAND] - self._set_point()) / _REACH_M
        for _ in range(_STEPS):
            state, reward, terminated, truncated, info = self.world.step(delta.clip(-1, 1))
            if terminated:
                break
        return self._observe(state), reward, terminated, truncated, info

    def action_for(self, delta: Any) -> np.ndarray:
        """The action that moves the arm as this one of Meta-World's own does."""
        action = np.array(delta, np.float32)
        if self._targets:
            action[:HAND] = self._set_point() + _REACH_M * action[:HAND]
        return action.clip(self.action_space.low, self.action_space.high)

    def close(self) -> None:
        self._views.close()

    def _set_point(self) -> np.ndarray:
        return self.world.sim.data.mocap_pos[0]

    def _observe(self, state: np.ndarray) -> dict[str, np.ndarray]:
        observation = self._views.look(state[:HAND])
        observation["state"] = state[:_OWN]
        if self._positions:
            observation["objects"] = state[_OWN:]
        return observation
