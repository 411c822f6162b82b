"""Cameras in a MuJoCo scene, drawn as cheaply as a CPU can."""

import mujoco
import numpy as np
from PIL import Image

CAMERAS = ("front", "wrist")
SIDE = 48  # pixels
HIDDEN = 5  # a group of geoms that is not drawn

_OVERSAMPLING = 2  # so that a picture shows motion within a pixel
_SCENERY = ("controller_box", "pedestal_feet", "torso")
_FRONT_AIM_M = np.array([-0.05, 0.68, 0.1])
_FRONT_AZIMUTH_DEG = -125
_FRONT_ELEVATION_DEG = -35
_WRIST_AIM_M = np.array([0, 0, -0.04])  # from the hand
_NUDGE_M = 0.01
_NUDGE_DEG = 2
_SENSOR_NOISE = 3  # of 255


class Painter:
    """With coarse shapes, and no shadow or reflection."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, height: int, width: int) -> None:
        self._data = data
        quality = model.vis.quality
        quality.offsamples = 0
        quality.shadowsize = 0
        quality.numquads = 1
        quality.numslices = 10
        quality.numstacks = 5
        model.vis.global_.offheight = _OVERSAMPLING * height
        model.vis.global_.offwidth = _OVERSAMPLING * width
        self._renderer = mujoco.Renderer(model, _OVERSAMPLING * height, _OVERSAMPLING * width)
        for effect in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._renderer.scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = False

    def picture(self, camera: mujoco.MjvCamera | str) -> np.ndarray:
        self._renderer.update_scene(self._data, camera)
        return np.array(Image.fromarray(self._renderer.render()).reduce(_OVERSAMPLING))

    def close(self) -> None:
        self._renderer.close()


class Views:
    """A front and a wrist camera in Meta-World.

    With `noisy`, each episode has its own light and its own place for the front camera, and each
    picture has sensor noise.
    """

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, noisy: bool, side: int = SIDE
    ) -> None:
        self._model = model
        self._data = data
        self._noisy = noisy
        _simplify(model)
        self._painter = Painter(model, data, side, side)
        self._front = mujoco.MjvCamera()
        self._front.distance = 0.8
        self._wrist = mujoco.MjvCamera()
        self._wrist.distance = 0.3
        self._wrist.azimuth = 180
        self._wrist.elevation = -50

    def start_episode(self, rng: np.random.Generator) -> None:
        mujoco.mj_kinematics(self._model, self._data)  # or the last episode's goal is drawn
        self._rng = rng
        self._front.lookat = _FRONT_AIM_M
        self._front.azimuth = _FRONT_AZIMUTH_DEG
        self._front.elevation = _FRONT_ELEVATION_DEG
        if self._noisy:
            self._front.lookat += rng.uniform(-_NUDGE_M, _NUDGE_M, 3)
            self._front.azimuth += rng.uniform(-_NUDGE_DEG, _NUDGE_DEG)
            self._front.elevation += rng.uniform(-_NUDGE_DEG, _NUDGE_DEG)
            brightness = rng.uniform(0.8, 1.2)
            tint = rng.uniform(0.95, 1.05, 3)
            self._light = (brightness * tint).astype(np.float32)

    def look(self, hand: np.ndarray) -> dict[str, np.ndarray]:
        """Each camera's picture, (side, side, 3)."""
        self._wrist.lookat = hand + _WRIST_AIM_M
        return {"front": self._picture(self._front), "wrist": self._picture(self._wrist)}

    def close(self) -> None:
        self._painter.close()

    def _picture(self, camera: mujoco.MjvCamera) -> np.ndarray:
        picture = self._painter.picture(camera)
        if not self._noisy:
            return picture
        noise = _SENSOR_NOISE * self._rng.standard_normal(picture.shape, np.float32)
        return (picture * self._light + noise).clip(0, 255).astype(np.uint8)


def _simplify(model: mujoco.MjModel) -> None:
    """Hides what costs the most to draw. The objects, the fingers and the table's top stay."""
    arm = model.body_rootid[model.body("hand").id]
    for geom in range(model.ngeom):
        body = model.body(model.geom_bodyid[geom])
        is_mesh = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH
        is_arm_or_table = body.rootid[0] == arm or "table" in body.name
        is_floor = model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE
        if (is_mesh and is_arm_or_table) or is_floor or body.name in _SCENERY:
            model.geom_group[geom] = HIDDEN
