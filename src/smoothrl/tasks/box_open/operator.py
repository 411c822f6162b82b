"""A scripted operator for `box-open`, who steers the blade to the seam, twice an episode."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.scripted import ScriptedOperator


class BoxOpenOperator(ScriptedOperator):
    """Steers sideways, once before the plunge and once during the cut."""

    frames = (*range(27, 35), *range(76, 86))
    speed = 0.00025
    tolerance = 0.0003

    def error(self, state: Array, proposed: Array, frame: int) -> Array:
        place, angle = state[9:11]
        return np.array([0, place + proposed[0] * angle - proposed[1], 0], np.float32)
