"""One hand holds a pen and the other its cap, which has 5 mm of clearance all round."""

import math
from typing import Any

import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.gantry import GantryEnv, hand

SEAT_M = 0.025  # how far from the middle of its hand the cap may sit, either way in y and z
CUE_FRAMES = (0, 5)  # which covers any chunk phase

_PEN_RADIUS_M = 0.005
_CAP_RADIUS_M = 0.010
_CAP_DEPTH_M = 0.035
_WALL_M = 0.002
_CAPPED_M = 0.02  # how far into the cap the pen has to go
_JAM_N = 15.0  # along the pen, above which it has jammed
_MAX_FRAMES = 75


def _world() -> str:
    staves = 12
    middle = _CAP_RADIUS_M + _WALL_M / 2
    half = _CAP_DEPTH_M / 2
    walls = "".join(
        f'<geom contype="1" type="box" euler="{angle} 0 0" rgba=".9 .5 .1 1" '
        f'pos="{half} {middle * math.cos(angle)} {middle * math.sin(angle)}" '
        f'size="{half} {_WALL_M / 2} {middle * math.tan(math.pi / staves)}"/>'
        for angle in np.arange(staves) * 2 * math.pi / staves
    )
    pen = f"""
      <geom conaffinity="1" type="cylinder" fromto="-0.1 0 0 0 0 0" size="{_PEN_RADIUS_M}"
            rgba=".1 .3 .8 1"/>
      <geom type="box" pos="-0.1 0 0" size="0.02 0.015 0.015"/>"""
    cap = f"""
      <body name="cap">{walls}</body>
      <geom type="box" pos="{_CAP_DEPTH_M + 0.005} 0 0" size="0.005 0.04 0.04"/>"""
    camera = '<camera name="side" pos="-0.12 -0.3 0.1" xyaxes="1 -0.3 0 0.1 0.3 1"/>'
    return camera + hand("pen_hand", "-0.06 0 0", pen) + hand("cap_hand", "0.06 0 0", cap)


class PenCapEnv(GantryEnv):
    """An observation is both hands' positions and speeds, the cap's seat in its hand (y, z), and
    the seconds since the cue. The pen must go 2 cm into the cap. Pressing on the rim fails.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_world(), ["pen_hand", "cap_hand"], ["seat_y", "seat_z"], render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options` may fix `seat` or `cue_frame`."""
        super().reset(seed=seed)
        start = {
            "seat": self.np_random.uniform(-SEAT_M, SEAT_M, 2),
            "cue_frame": self.np_random.integers(*CUE_FRAMES, endpoint=True),
            **(options or {}),
        }
        self._restart(int(start["cue_frame"]))
        self._seat = start["seat"]
        self.model.body("cap").pos[1:] = self._seat
        mujoco.mj_forward(self.model, self.data)
        return self._observe(), {"executed_action": np.zeros(6, np.float32)}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._move(action)
        depth, y, z = self.data.body("pen_hand").xpos - self.data.body("cap").xpos
        success = bool(depth > _CAPPED_M and math.hypot(y, z) < _CAP_RADIUS_M)
        is_jammed = abs(self._force[0]) > _JAM_N
        is_past = depth > _CAPPED_M and not success
        info = {"is_success": success, "goal_offset": np.array([y, z, -depth], np.float32)}
        is_over = bool(success or is_jammed or is_past)
        return self._observe(), float(success), is_over, self._frame >= _MAX_FRAMES, info

    def _observe(self) -> Array:
        return np.concatenate(
            [self.data.qpos, self.data.qvel, self._seat, [self._since_cue_sec]], dtype=np.float32
        )
