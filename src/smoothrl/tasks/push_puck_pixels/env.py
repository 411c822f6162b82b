"""The scene of `push-puck`, as a real robot would report it."""

from typing import Any

import gymnasium
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation
from smoothrl.tasks.camera import Camera
from smoothrl.tasks.push_puck.env import PushPuckEnv

CAMERAS = ("top", "wrist")
IMAGE_SIZE = 48  # pixels a side
JOINTS = 2  # the first numbers of the state of `push-puck`


class PushPuckPixelsEnv(gymnasium.Env[Observation, Array]):
    """An observation is the finger's two joints as `state` (m), and two cameras' pictures.

    `top` shows the whole table, and `wrist` moves with the finger.
    """

    def __init__(self) -> None:
        self.scene = PushPuckEnv()
        _simplify(self.scene.model)
        self._cameras = {name: Camera(self.scene, name, IMAGE_SIZE, IMAGE_SIZE) for name in CAMERAS}
        self.action_space = self.scene.action_space
        self.metadata = {key: self.scene.metadata[key] for key in ("action_names", "action_units")}
        self.metadata["state_names"] = self.scene.metadata["state_names"][:JOINTS]
        joints = gymnasium.spaces.Box(-10, 10, (JOINTS,), np.float32)
        picture = gymnasium.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict(state=joints, top=picture, wrist=picture)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        state, info = self.scene.reset(seed=seed, options=options)
        return self._observe(state), info

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.scene.step(action)
        return self._observe(state), reward, terminated, truncated, info

    def close(self) -> None:
        for camera in self._cameras.values():
            camera.close()
        self._cameras = {}

    def _observe(self, state: Array) -> Observation:
        pictures = {name: camera.look() for name, camera in self._cameras.items()}
        return {"state": state[:JOINTS], **pictures}


def _simplify(model: Any) -> None:
    """Even light with no glare, and few triangles, which is all that so small a picture shows."""
    model.light_active[:] = False
    model.vis.headlight.ambient[:] = 0.5
    model.vis.headlight.specular[:] = 0
    model.vis.quality.numquads = 1
    model.vis.quality.numstacks = 4
    model.vis.quality.numslices = 20
