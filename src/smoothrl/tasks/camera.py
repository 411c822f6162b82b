"""Pictures of a MuJoCo scene, with or without a display."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import gymnasium
import mujoco
import numpy as np
from numpy.typing import NDArray

from smoothrl.core.errors import InputError, describe
from smoothrl.core.protocols import Array
from smoothrl.tasks.scripted import CONTROL_HZ


class Scene(gymnasium.Env[Array, Array]):
    """A simulation that renders from its camera named `side`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": CONTROL_HZ}  # noqa: RUF012

    def __init__(self, xml: str, render_mode: str | None) -> None:
        self.model = mujoco.MjModel.from_xml_string(xml)
        self.data = mujoco.MjData(self.model)
        self.render_mode = render_mode
        self._camera: Camera | None = None

    def declare(self, actions: Sequence[str], units: Sequence[str], state: Sequence[str]) -> None:
        names = {"action_names": actions, "action_units": units, "state_names": state}
        self.metadata = self.metadata | {key: list(value) for key, value in names.items()}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self._camera is None:
            self._camera = Camera(self, "side", height=360, width=640)
        return self._camera.look()

    def close(self) -> None:
        if self._camera:
            self._camera.close()
            self._camera = None


class Camera:
    """Renders off screen. On Linux that is in software, unless MUJOCO_GL says otherwise."""

    def __init__(self, env: Scene, name: str, height: int, width: int) -> None:
        self._model = env.model
        self._data = env.data
        self._height = height
        self._width = width
        backend = os.environ.get("MUJOCO_GL") or {"linux": "osmesa", "darwin": "cgl"}[sys.platform]
        view = self._model.vis
        view.global_.offwidth = width
        view.global_.offheight = height
        view.quality.shadowsize = 0
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # GLFW's, of the same cause
                self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(width, height)
                self._gl.make_current()
            self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception as error:
            raise InputError(
                f"cannot render with {backend}; install OSMesa (apt-get install libosmesa6) and "
                f"unset MUJOCO_GL, or set MUJOCO_GL=egl ({describe(error)[:120]})"
            ) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(self._model, 100)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._options = mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._camera.fixedcamid = self._model.camera(name).id

    def look(self) -> NDArray[np.uint8]:
        """(height, width, 3), RGB"""
        self._gl.make_current()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        window = mujoco.MjrRect(0, 0, self._width, self._height)
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self._camera, everything, self._scene
        )
        mujoco.mjr_render(window, self._scene, self._context)
        image = np.empty((self._height, self._width, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, window, self._context)
        return image[::-1].copy()

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()
