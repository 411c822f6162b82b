"""gym-aloha's cube transfer: two arms, 14 joint targets, and two small cameras."""

from typing import Any

import gymnasium
import numpy as np
from dm_control.rl.control import PhysicsError
from gym_aloha.env import AlohaEnv
from gymnasium.spaces import Box

from benchmarks.from_cameras import views

CAMERAS = ("top", "right_wrist")  # of gym-aloha's scene
JOINTS = 14

_STEPS = 2  # of gym-aloha's, in a frame
_HEIGHT = 48
_WIDTH = 64
_WRIST_VIEW_DEG = 60  # as a real one has. The scene's 20 show little but the fingers.
_TRANSFERRED = 4  # its reward once the left gripper holds the cube clear of the table
_GRIPPERS = [6, 13]
_UNDRAWN = ("1_base", "2_shoulder", "3_upper_arm", "7_gripper", "8_gripper_prop", "9_gripper_bar")


class Aloha(gymnasium.Env[Any, Any]):
    """An episode ends at its first success, or after `frames`."""

    def __init__(self, frames: int) -> None:
        self._frames = frames
        self._sim = AlohaEnv("transfer_cube")
        self._task = self._sim._env.task
        self.physics = self._sim._env.physics
        # It would draw three 480 x 640 pictures at every step.
        self._task.get_observation = lambda _: {"images": {"top": np.zeros(0)}}

        model = self.physics.model.ptr
        for geom in range(model.ngeom):
            if model.geom(geom).name.endswith(_UNDRAWN):
                model.geom_group[geom] = views.HIDDEN
        model.camera("right_wrist").fovy = _WRIST_VIEW_DEG
        self._painter = views.Painter(model, self.physics.data.ptr, _HEIGHT, _WIDTH)

        # The model has two actuators for each gripper, and an action has one share from 0 to 1.
        limits = np.delete(model.actuator_ctrlrange, [7, 15], axis=0).astype(np.float32)
        limits[_GRIPPERS] = (0, 1)
        self.action_space = Box(limits[:, 0], limits[:, 1])
        spaces = dict.fromkeys(CAMERAS, Box(0, 255, (_HEIGHT, _WIDTH, 3), np.uint8))
        spaces["state"] = Box(-np.inf, np.inf, (JOINTS,), np.float32)
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame = 0
        self._sim.reset(seed=int(self.np_random.integers(2**31)))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        for _ in range(_STEPS):
            try:
                _, reward, *_ = self._sim.step(np.asarray(action))
            except PhysicsError:  # a crushed cube can make the simulation diverge
                return self._observe(), 0.0, True, False, {"is_success": False}
            success = bool(reward == _TRANSFERRED)
            if success:
                break
        self._frame += 1
        is_late = not success and self._frame >= self._frames
        return self._observe(), float(success), success, is_late, {"is_success": success}

    def close(self) -> None:
        self._painter.close()

    def _observe(self) -> dict[str, np.ndarray]:
        observation = {camera: self._painter.picture(camera) for camera in CAMERAS}
        observation["state"] = self._task.get_qpos(self.physics).astype(np.float32)
        return observation
