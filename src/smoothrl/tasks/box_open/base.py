"""The base of `box-open`: a script that leans left, as it enters the seam and as it cuts."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.scripted import ScriptedBase, eased

_CUT_M = 0.135  # a little longer than the seam


class BoxOpenBase(ScriptedBase):
    """Aims above the seam, plunges, and cuts along it."""

    def __init__(self, lean: float = 1.0) -> None:
        """With a `lean` of 0 it is an expert."""
        super().__init__(3, 12)
        self._lean = lean

    def plan(self, state: Array, frames: Array) -> Array:
        place, angle = state[9:11]
        aim = np.array([0, place + self._lean * (0.00115 + 0.035 * place), -0.012])
        plunge = np.array([0, 0, -0.016])
        cut = np.array([_CUT_M, _CUT_M * angle + self._lean * 0.003, 0])
        stages = ((aim, 0, 30), (plunge, 28, 46), (cut, 46, 112))
        return np.asarray(sum(eased(frames, start, end) * move for move, start, end in stages))
