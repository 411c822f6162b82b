"""The base of `pen-cap`: a script that allows for only two fifths of where the cap sits."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.scripted import ScriptedBase, eased


class PenCapBase(ScriptedBase):
    """Brings the two hands together, and then pushes the pen in."""

    def __init__(self, adaptation: float = 0.4) -> None:
        """With an `adaptation` of 1 it is an expert."""
        super().__init__(6, 15)
        self._adaptation = adaptation

    def plan(self, state: Array, frames: Array) -> Array:
        y, z = self._adaptation * state[12:14] / 2  # each hand goes half of the way
        approach = np.array([0.05, y, z, -0.05, -y, -z])
        insertion = np.array([0.024, 0, 0, -0.024, 0, 0])
        return np.asarray(eased(frames, 0, 36) * approach + eased(frames, 32, 56) * insertion)
