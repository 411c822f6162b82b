"""A blade 1 mm thick must enter the 2.5 mm seam between a box's flaps, and follow it for 12 cm."""

import math
from typing import Any

import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.gantry import GantryEnv, hand

PLACE_M = 0.02  # how far the seam's start may be to either side
ANGLE_RAD = 0.03
CUE_FRAMES = (0, 5)  # which covers any chunk phase
HEIGHT_M = 0.02  # of the blade's tip above the box, at first

_SEAM_M = 0.0025  # the width of the gap between the flaps
_BLADE_M = 0.001  # its thickness
_LENGTH_M = 0.12  # of the cut that succeeds
_DEPTH_M = 0.003  # the least that cuts the tape
_SEEN_WITHIN_M = 1e-4  # the standard deviation of the seam's measured place
_STAB_N = 10.0  # upward force on the blade, which fails the episode
_TEAR_N = 6.0  # sideways force, which does too
_MAX_FRAMES = 130


def _world() -> str:
    flaps = "".join(
        f'<geom contype="1" type="box" size="0.09 0.04 0.01" rgba=".75 .58 .36 1" '
        f'pos="0.06 {side * (0.04 + _SEAM_M / 2)} -0.01"/>'
        for side in (-1, 1)
    )
    blade = f"""
      <geom conaffinity="1" type="box" pos="0 0 0.015" size="0.004 {_BLADE_M / 2} 0.015"
            rgba=".85 .88 .92 1"/>
      <geom type="box" pos="0 0 0.05" size="0.008 0.006 0.02"/>"""
    camera = '<camera name="side" pos="-0.15 -0.06 0.11" xyaxes="0.3 -1 0 0.45 0.14 1"/>'
    box = f'<body name="box" mocap="true">{flaps}</body>'
    return camera + box + hand("knife", f"0 0 {HEIGHT_M}", blade)


class BoxOpenEnv(GantryEnv):
    """An observation is the hand's position, speed and contact force, the seam's measured place and
    angle, and the seconds since the cue. Stabbing a flap fails, and so does tearing one sideways.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        sensed = ["force_x", "force_y", "force_z", "seam_place", "seam_angle"]
        super().__init__(_world(), ["knife"], sensed, render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options` may fix `place`, `angle`, `error` (of the measured place) or `cue_frame`."""
        super().reset(seed=seed)
        start = {
            "place": self.np_random.uniform(-PLACE_M, PLACE_M),
            "angle": self.np_random.uniform(-ANGLE_RAD, ANGLE_RAD),
            "error": self.np_random.normal(0, _SEEN_WITHIN_M),
            "cue_frame": self.np_random.integers(*CUE_FRAMES, endpoint=True),
            **(options or {}),
        }
        self._restart(int(start["cue_frame"]))
        self._place = start["place"]
        self._angle = start["angle"]
        self._seen = [self._place + start["error"], self._angle]
        self.data.mocap_pos[0, 1] = self._place
        self.data.mocap_quat[0] = math.cos(self._angle / 2), 0, 0, math.sin(self._angle / 2)
        mujoco.mj_forward(self.model, self.data)
        return self._observe(), {"executed_action": np.zeros(3, np.float32)}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._move(action)
        (x, y, z) = self.data.body("knife").xpos
        (_, sideways_n, up_n) = self._force
        is_uncut = x > 0.1 * _LENGTH_M and z > -_DEPTH_M  # it is on its way, and not in the seam
        has_failed = bool(is_uncut or up_n > _STAB_N or abs(sideways_n) > _TEAR_N)
        success = bool(x > _LENGTH_M and not has_failed)
        beside = y - self._place - x * math.tan(self._angle)
        info = {
            "is_success": success,
            "goal_offset": np.array([x - _LENGTH_M, beside, z], np.float32),
        }
        is_late = self._frame >= _MAX_FRAMES
        return self._observe(), float(success), success or has_failed, is_late, info

    def _observe(self) -> Array:
        data = self.data
        return np.concatenate(
            [data.qpos, data.qvel, self._force, self._seen, [self._since_cue_sec]], dtype=np.float32
        )
