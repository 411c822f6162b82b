"""Joining a chunk smoothly to the one before it."""

import math

import numpy as np

from smoothrl.core.interfaces import Array, Mask

_QUICK = 0.5  # what is left of a gap in speed after each frame


def smooth_seam(chunk: Array, row: int, lead_in: Array, frames: int, is_delta: Mask) -> Array:
    """The chunk (H, A), going on at `row` from the two actions (2, A) that run just before it.

    The chunk's speed is taken up within a few frames. A gap in position fades slowly, to 1/e in
    `frames`: closing it in a hurry would turn each chunk's sampling noise into a burst of speed,
    and this way that noise averages out. A chunk that fits already is left as it is.
    """
    if row >= len(chunk):
        return chunk
    slope = chunk[min(1, len(chunk) - 1)] - chunk[0]
    own = np.vstack([chunk[0] - 2 * slope, chunk[0] - slope, chunk])[row : row + 2]
    before, last = lead_in - own
    # Two decays, whose sum passes through both gaps. A delta, being a speed, has only one.
    slow = math.exp(-1 / frames)
    quick = min(_QUICK, slow**2)
    passing = np.where(is_delta, last, (before - last / slow) / (1 / quick - 1 / slow))
    steps = np.arange(1, len(chunk) - row + 1)[:, None]
    smoothed = chunk.copy()
    smoothed[row:] += (last - passing) * slow**steps + passing * quick**steps
    return smoothed
