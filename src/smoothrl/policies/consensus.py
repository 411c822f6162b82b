"""One chunk from several samples of a stochastic base."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace

_SAME_MODE = 3.0  # times the distance within which half of the samples lie


def consensus(chunks: Array, space: ActionSpace) -> Array:
    """(K, H, A) to (H, A): the mean of the samples around the most central one.

    Samples of another mode are left out, since halfway between two ways round an obstacle is
    the obstacle.
    """
    chunks = space.aligned(chunks)
    flat = chunks.reshape(len(chunks), -1)
    distances = np.linalg.norm(flat[:, None] - flat, axis=2)
    reach = np.sort(distances, axis=1)[:, (len(chunks) - 1) // 2]
    central = reach.argmin()
    return space.mean(chunks[distances[central] <= _SAME_MODE * reach[central]])
