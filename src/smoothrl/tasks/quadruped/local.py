"""The quadruped's local policy: it keeps the trunk level by lengthening and shortening legs."""

import numpy as np

from smoothrl.core.protocols import Array

# For each leg (front left, front right, rear left, rear right): hip roll, hip pitch and knee.
STANCE = np.tile(np.array([0, 0.9, -1.8], np.float32), 4)
REACH = np.tile(np.array([0.4, 0.5, 0.6], np.float32), 4)  # rad, either way from the stance

_FRONT = np.array([1, 1, -1, -1])  # each leg's sign
_LEFT = np.array([1, -1, 1, -1])
_STRETCH = np.array([0, -0.5, 1])  # moves a foot straight down


class Attitude:
    """A PD law on the direction of gravity, which the observation starts with, and on the gyro."""

    def __init__(self, stiffness: float = 1.5, damping: float = 0.1) -> None:
        zero = np.zeros(4)
        # How far each leg stretches, for gravity along x, y and z and for turning about them.
        legs = [
            stiffness * _FRONT,
            stiffness * _LEFT,
            zero,
            -damping * _LEFT,
            damping * _FRONT,
            zero,
        ]
        self._gain = np.stack(
            [np.outer(leg, _STRETCH).ravel() for leg in legs], 1, dtype=np.float32
        )

    def act(self, observation: Array, command: Array | None) -> Array:
        return (STANCE if command is None else command) + self._gain @ observation[:6]
