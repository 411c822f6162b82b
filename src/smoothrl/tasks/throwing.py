"""What the throwing tasks share: servos, contacts, and a bin 8 cm across for a ball of 4 cm."""

import math
from typing import Any

import numpy as np

from smoothrl.core.protocols import Array

BALL_RADIUS_M = 0.02
DISTANCE_M = (0.95, 1.45)  # of the bin
BEARING_RAD = (-0.25, 0.25)
XML_DEFAULTS = """
  <geom contype="0" conaffinity="0" rgba=".35 .4 .5 1"/>
  <joint armature="0.02"/>
  <position kp="120" kv="7"/>
  <default class="solid"><geom contype="1" solref="0.004 1" friction="0.3"/></default>
"""

_RADIUS_M = 0.04  # of the bin, as are the next three
_HEIGHT_M = 0.10
_WALL_M = 0.004
_STAVES = 16
_SETTLE_FRAMES = 3  # that the ball has to stay inside, so that a bounce does not count


def walls() -> str:
    """As XML, of the default class `solid`."""
    middle = _RADIUS_M + _WALL_M / 2
    return "".join(
        f'<geom class="solid" type="box" euler="0 0 {angle}" rgba=".9 .5 .1 1" '
        f'pos="{middle * math.cos(angle)} {middle * math.sin(angle)} {_HEIGHT_M / 2}" '
        f'size="{_WALL_M / 2} {middle * math.tan(math.pi / _STAVES)} {_HEIGHT_M / 2}"/>'
        for angle in np.arange(_STAVES) * 2 * math.pi / _STAVES
    )


class Bin:
    """Where it stands in one episode. A throw succeeds if the ball stays down in it."""

    def __init__(self, distance: float, bearing: float) -> None:
        self.distance = distance
        self.bearing = bearing
        self.position = distance * np.array([math.cos(bearing), math.sin(bearing), 0])
        self._frames_inside = 0

    def judge(self, ball: Array, is_released: bool) -> tuple[bool, dict[str, Any]]:
        """Once a frame: whether the throw is over, and the step's info."""
        x, y, z = ball - self.position
        is_down = bool(is_released and z < _HEIGHT_M - 2 * BALL_RADIUS_M)
        is_inside = is_down and math.hypot(x, y) < _RADIUS_M
        self._frames_inside = self._frames_inside + 1 if is_inside else 0
        success = self._frames_inside >= _SETTLE_FRAMES
        cos = math.cos(self.bearing)
        sin = math.sin(self.bearing)
        # From the middle of the bin's mouth: beyond it, left of it, above it (m).
        offset = np.array([cos * x + sin * y, cos * y - sin * x, z - _HEIGHT_M], np.float32)
        info = {"is_success": success, "outcome_fixed": is_released, "goal_offset": offset}
        return success or (is_down and not is_inside), info
