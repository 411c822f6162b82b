"""Bases for environments that we did not write. None tries the task."""

import numpy as np


class Still:
    """It holds the pose in the observation's `key`, or else commands no motion."""

    def __init__(self, size, key=None):
        self.size, self.key = size, key

    def infer(self, obs):
        return {"actions": np.tile(obs[self.key] if self.key else np.zeros(self.size), (16, 1))}
