"""The scene of `throw`, seen from a mast behind the arm."""

import importlib
import os
import sys
from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import InputError, describe
from smoothrl.core.interfaces import Array
from smoothrl.core.observation import Observation
from smoothrl.tasks.throw.env import ThrowEnv

IMAGE_SIZE = 84
PROPRIOCEPTION = [0, 1, 2, 3, 4, 5, 6, 9]  # of the throw's state: all but the bin's place


class Camera:
    """Renders off screen. On Linux that is in software, unless MUJOCO_GL says otherwise."""

    def __init__(self, env: ThrowEnv) -> None:
        self._model, self._data = env.model, env.data
        backend = os.environ.get("MUJOCO_GL") or {"linux": "osmesa", "darwin": "cgl"}[sys.platform]
        try:
            self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(
                IMAGE_SIZE, IMAGE_SIZE
            )
            self._gl.make_current()
        except Exception as error:
            raise InputError(
                f"cannot render with {backend} ({describe(error)}); install OSMesa "
                "(apt-get install libosmesa6), or set MUJOCO_GL=egl"
            ) from error
        view = self._model.vis
        view.global_.offwidth = view.global_.offheight = IMAGE_SIZE
        view.quality.shadowsize = 0
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(self._model, 100)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._options, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = self._model.camera("mast").id

    def look(self) -> NDArray[np.uint8]:
        """(IMAGE_SIZE, IMAGE_SIZE, 3), RGB"""
        self._gl.make_current()
        everything, window = (
            mujoco.mjtCatBit.mjCAT_ALL,
            mujoco.MjrRect(0, 0, IMAGE_SIZE, IMAGE_SIZE),
        )
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, everything, self._scene
        )
        mujoco.mjr_render(window, self._scene, self._context)
        image = np.empty((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, window, self._context)
        return image[::-1].copy()

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()


class ThrowPixelsEnv(gymnasium.Env[Observation, Array]):
    """An observation is an `image`, and the `state` of `throw` without the bin's place."""

    def __init__(self) -> None:
        self._throw = ThrowEnv()
        self._camera: Camera | None = Camera(self._throw)
        self.action_space = self._throw.action_space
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
