"""Meta-World's push, seen through one small camera. Only the picture shows the puck and goal."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from benchmarks.from_states.robots import MetaWorld

STATE = "observation.state"
IMAGE = "observation.images.front"
SIDE = 32  # it is drawn twice as large and averaged, so that it shows motion within a pixel
REFRESH = 4  # frames between pictures, as between the base's requests
REPEAT = 2  # Meta-World's steps in a frame, which halves the inferences in an episode


class Push(gymnasium.Env[Any, Any]):
    """The state is the hand's position and the gripper's opening."""

    def __init__(self, frames: int) -> None:
        self.task = MetaWorld("push-v3", REPEAT * frames)
        self.action_space = self.task.action_space
        self.observation_space = gymnasium.spaces.Dict(
            {
                STATE: gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32),
                IMAGE: gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
            }
        )
        # Drawing on a CPU is slow, so the arm's meshes and the effects go. The fingers stay.
        model = self.task.sim.model
        model.geom_group[model.geom_type == mujoco.mjtGeom.mjGEOM_MESH] = 5
        model.vis.quality.offsamples = 0
        model.vis.quality.shadowsize = 0
        model.vis.quality.numslices = 12
        model.vis.quality.numstacks = 6
        model.vis.global_.offwidth = 2 * SIDE
        model.vis.global_.offheight = 2 * SIDE
        self._renderer = mujoco.Renderer(model, 2 * SIDE, 2 * SIDE)
        for effect in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False
        self._camera = mujoco.MjvCamera()
        self._camera.lookat = (0, 0.74, 0.04)
        self._camera.distance = 0.52
        self._camera.azimuth = -90
        self._camera.elevation = -50

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame = 0
        state, _ = self.task.reset(seed=seed)
        sim = self.task.sim
        mujoco.mj_kinematics(sim.model, sim.data)  # or the first picture shows the previous goal
        return self._observe(state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        for _ in range(REPEAT):
            state, reward, is_over, is_late, info = self.task.step(action)
            if is_over:
                break
        self._frame += 1
        return self._observe(state), reward, is_over, is_late, info

    def close(self) -> None:
        self._renderer.close()

    def _observe(self, state: Any) -> dict[str, Any]:
        if self._frame % REFRESH == 0:
            self._renderer.update_scene(self.task.sim.data, self._camera)
            blocks = self._renderer.render().reshape(SIDE, 2, SIDE, 2, 3)
            self._picture = blocks.mean((1, 3)).astype(np.uint8)
        return {STATE: state[:4], IMAGE: self._picture.copy()}
