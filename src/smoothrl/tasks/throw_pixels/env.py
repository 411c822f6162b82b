"""The scene of `throw`, seen from a mast behind the arm."""

from typing import Any

import gymnasium
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation
from smoothrl.tasks.camera import Camera
from smoothrl.tasks.throw.env import STATE_NAMES, ThrowEnv

IMAGE_SIZE = 84  # pixels a side
PROPRIOCEPTION = [0, 1, 2, 3, 4, 5, 6, 9]  # of the throw's state: all but the bin's place


class ThrowPixelsEnv(gymnasium.Env[Observation, Array]):
    """An observation is an `image`, and the `state` of `throw` without the bin's place."""

    def __init__(self) -> None:
        self._throw = ThrowEnv()
        self._camera: Camera | None = Camera(self._throw, "mast", IMAGE_SIZE, IMAGE_SIZE)
        self.action_space = self._throw.action_space
        self.metadata = {key: self._throw.metadata[key] for key in ("action_names", "action_units")}
        self.metadata["state_names"] = [STATE_NAMES[i] for i in PROPRIOCEPTION]
        self.observation_space = gymnasium.spaces.Dict(
            state=gymnasium.spaces.Box(-100, 100, (len(PROPRIOCEPTION),), np.float32),
            image=gymnasium.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        state, info = self._throw.reset(seed=seed, options=options)
        return self._observe(state), info

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self._throw.step(action)
        return self._observe(state), reward, terminated, truncated, info

    def close(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None

    def _observe(self, state: Array) -> Observation:
        assert self._camera is not None
        return {"state": state[PROPRIOCEPTION], "image": self._camera.look()}
