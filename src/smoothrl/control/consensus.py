"""One chunk from several samples of a stochastic base."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace

FEWEST_SAMPLES = 3  # since two may as well be of two modes

_SAME_MODE = 3.0  # times the usual distance from a sample to its nearest


def consensus(chunks: Array, space: ActionSpace, around: int | None = None) -> Array:
    """(K, H, A) to (H, A): the mean of the samples around this one, or the most central one.

    Samples of another mode are left out, since halfway between two ways round an obstacle is
    the obstacle.
    """
    chunks = space.aligned(chunks)
    flat = chunks.reshape(len(chunks), -1)
    distances = np.linalg.norm(flat[:, None] - flat, axis=2)
    ranked = np.sort(distances, axis=1)
    half = (len(chunks) - 1) // 2
    centre = ranked[:, half].argmin() if around is None else around
    # Near neighbours share a mode, however many modes there are.
    reach = _SAME_MODE * np.sort(ranked[:, min(1, half)])[half]
    return space.mean(chunks[distances[centre] <= reach])
