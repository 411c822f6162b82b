"""A scripted operator for `pen-cap`, who lines pen and cap up during the approach."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.pen_cap.base import PenCapBase
from smoothrl.tasks.scripted import ScriptedOperator


class PenCapOperator(ScriptedOperator):
    """Foresees where the base will end, and spreads the correction over its frames."""

    frames = range(22, 32)
    speed = 0.0008
    tolerance = 0.0001

    def error(self, state: Array, proposed: Array, frame: int) -> Array:
        now, end = PenCapBase().plan(state, np.array([[frame + 1], [60]], np.float32))
        pen, cap = (proposed + end - now).reshape(2, 3)
        y, z = (state[12:14] + cap[1:] - pen[1:]) / 2 / max(1, self.frames[-1] + 1 - frame)
        return np.array([0, y, z, 0, -y, -z], np.float32)
