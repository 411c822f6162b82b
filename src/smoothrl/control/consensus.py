"""One chunk from several samples of a stochastic base."""

import numpy as np

from smoothrl.core.protocols import Array, Mask
from smoothrl.records.actions import ActionSpace

FEWEST_SAMPLES = 3  # since two may as well be of two modes

_SAME_MODE = 3.0  # times the usual distance from a sample to its nearest


def consensus(chunks: Array, space: ActionSpace) -> Array:
    """(K, H, A) to (H, A): the mean of the samples around the most central one."""
    chunks = space.aligned(chunks)
    return space.mean(chunks[one_mode(chunks)])


def one_mode(samples: Array, around: int | None = None) -> Mask:
    """(K, ...) to (K,): those that are near this one, or near the most central one.

    Samples of another mode must be left out of a mean, since halfway between two ways round an
    obstacle is the obstacle.
    """
    flat = samples.reshape(len(samples), -1)
    distances = np.linalg.norm(flat[:, None] - flat, axis=2)
    ranked = np.sort(distances, axis=1)
    half = (len(samples) - 1) // 2
    centre = ranked[:, half].argmin() if around is None else around
    # Near neighbours share a mode, however many modes there are.
    reach = _SAME_MODE * np.sort(ranked[:, min(1, half)])[half]
    is_near: Mask = distances[centre] <= reach
    return is_near
