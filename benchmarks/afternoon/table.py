"""The table with the arm, the cube and the bin. It is a file, so it outlasts each command.

Its time passes only with the arm's commands, by a period for each. So a busy machine changes
nothing in the physics.
"""

import atexit
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np

from benchmarks.from_cameras.views import Painter

HZ = 15
SIDE = 64  # pixels
CAMERAS = ("front", "wrist")
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
REST_DEG = (0.0, -35.0, 25.0, 80.0, 0.0, 5.0)  # above the table, looking down at it

_MODEL = Path(__file__).with_name("so101.xml")
_CUBE_LOW_M = (0.18, -0.08)  # a corner of the patch where the operator puts the cube
_CUBE_HIGH_M = (0.26, 0.02)  # the opposite corner
_CUBE_TURN_DEG = 15  # either way, from facing the arm
_CUBE_HALF_M = 0.0125
_BIN_HALF_M = 0.038  # inside
_LYING_M = 0.022  # the highest that the centre of a cube on the bin's floor can be
_LIGHT_CHANGE = 0.1  # either way, from one scene to the next
_SENSOR_NOISE = 2  # of 255
_REMEMBERED = 60 * HZ  # frames of a scene, which is far more than an episode has


class Table:
    """Each process opens its own, on the same file. Angles are the joints', in degrees."""

    def __init__(self, path: Path) -> None:
        self._model = mujoco.MjModel.from_xml_path(str(_MODEL))
        self._data = mujoco.MjData(self._model)
        self._painter: Painter | None = None
        self._noise = np.random.default_rng()
        layout = [
            ("qpos", float, self._model.nq),
            ("qvel", float, self._model.nv),
            ("light", float),
            ("frames", int),  # in all
            ("scene_frames", int),
            ("is_in_bin", bool, _REMEMBERED),  # after each frame of this scene
        ]
        is_new = not path.exists()
        self._stored = np.memmap(path, layout, "w+" if is_new else "r+", shape=(1,))[0]
        self._lock = path.open("rb")
        if is_new:
            self._stored["qpos"] = self._model.qpos0
            self._stored["qpos"][: len(JOINTS)] = np.radians(REST_DEG)
            self.set_scene(np.random.default_rng(0))

    @property
    def angles(self) -> np.ndarray:
        return np.degrees(self._stored["qpos"][: len(JOINTS)])

    @property
    def cube(self) -> np.ndarray:
        """Its centre, in metres."""
        return self._stored["qpos"][len(JOINTS) :][:3].copy()

    @property
    def bin(self) -> np.ndarray:
        return self._model.body("bin").pos.copy()

    @property
    def seconds(self) -> float:
        """How long the arm has been commanded."""
        return int(self._stored["frames"]) / HZ

    def is_success(self, frames: int) -> bool:
        """Whether the cube lay in the bin after that many frames of this scene."""
        return bool(self._stored["is_in_bin"][frames - 1])

    def set_scene(self, rng: np.random.Generator) -> None:
        """Put the cube somewhere new, and leave the arm where it is."""
        x, y = rng.uniform(_CUBE_LOW_M, _CUBE_HIGH_M)
        turn = np.arctan2(y, x) + np.radians(rng.uniform(-_CUBE_TURN_DEG, _CUBE_TURN_DEG))
        with self._changing() as data:
            cube = data.joint("cube")
            cube.qpos = [x, y, _CUBE_HALF_M, np.cos(turn / 2), 0, 0, np.sin(turn / 2)]
            cube.qvel = 0
            self._stored["light"] = 1 + rng.uniform(-_LIGHT_CHANGE, _LIGHT_CHANGE)
            self._stored["scene_frames"] = 0
            self._stored["is_in_bin"] = False

    def command(self, angles: np.ndarray) -> None:
        """Give the servos their goals, and let a period pass."""
        with self._changing() as data:
            data.ctrl = np.radians(angles)
            mujoco.mj_step(self._model, data, round(1 / HZ / self._model.opt.timestep))
            offset = data.joint("cube").qpos[:3] - self.bin
            is_in_bin = np.abs(offset[:2]).max() < _BIN_HALF_M and offset[2] < _LYING_M
            self._stored["is_in_bin"][self._stored["scene_frames"] :] = is_in_bin
            self._stored["scene_frames"] += 1
            self._stored["frames"] += 1

    def picture(self, camera: str) -> np.ndarray:
        if self._painter is None:  # in the thread that draws, which OpenGL needs
            self._painter = Painter(self._model, self._data, SIDE, SIDE)
            atexit.register(self._painter.close)
        self._data.qpos = self._stored["qpos"]
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_comPos(self._model, self._data)
        mujoco.mj_camlight(self._model, self._data)
        lit = self._painter.picture(camera) * self._stored["light"]
        noisy = lit + self._noise.normal(0, _SENSOR_NOISE, lit.shape)
        return noisy.clip(0, 255).astype(np.uint8)

    @contextmanager
    def _changing(self) -> Iterator[mujoco.MjData]:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            self._data.qpos = self._stored["qpos"]
            self._data.qvel = self._stored["qvel"]
            yield self._data
            self._stored["qpos"] = self._data.qpos
            self._stored["qvel"] = self._data.qvel
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)
