"""A scripted operator for `throw`, who mends the aim and the speed of the swing."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.scripted import ScriptedOperator
from smoothrl.tasks.throw.plan import plan

_CUE_FRAME = 12  # any that is past the wind-up gives the same swing


class ThrowOperator(ScriptedOperator):
    """Compares each frame's motion with that of a perfect throw, early in the swing."""

    frames = range(3, 12)
    speed = 0.01
    tolerance = 0.002

    def reset(self) -> None:
        super().reset()
        self._last = np.zeros(4, np.float32)

    def error(self, state: Array, proposed: Array, frame: int) -> Array:
        last = self._last
        self._last = proposed
        if frame not in self.frames:
            return np.zeros(4, np.float32)
        before, ideal = plan(state[7], state[8], _CUE_FRAME)[_CUE_FRAME + frame - 1 :][:2]
        error: Array = (ideal - before) - (proposed - last)
        error[0] = (ideal[0] - proposed[0]) / max(1, self.frames[-1] - frame)
        error[3] = 0
        self._last = proposed + error.clip(-self.speed, self.speed)
        return error
