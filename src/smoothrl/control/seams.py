"""Joining a chunk smoothly to the one before it."""

import math

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.records.actions import ActionSpace

BLEND_STRIDES = 1 / 3  # in which a jump between two chunks' targets fades to 1/e, where it is quick
_QUICK = 0.5  # what is left of a gap in speed after each frame


def smooth_seam(chunk: Array, row: int, lead_in: Array, frames: float, space: ActionSpace) -> Array:
    """The chunk (..., H, A), going on at `row` from the two actions (2, A) that run just before it.

    The chunk's speed is taken up within a few frames. A gap in position fades slowly, to 1/e in
    `frames`: closing it in a hurry would turn each chunk's sampling noise into a burst of speed,
    and this way that noise averages out. A chunk that fits already is left as it is.
    """
    horizon = chunk.shape[-2]
    if row >= horizon:
        return chunk
    first = chunk[..., :1, :]
    slope = chunk[..., [min(1, horizon - 1)], :] - first
    own = np.concatenate([first - 2 * slope, first - slope, chunk], axis=-2)[..., row : row + 2, :]
    gaps = (lead_in - own) * ~space.is_binary  # a gripper has no way to fade
    before = gaps[..., :1, :]
    last = gaps[..., 1:, :]
    # Two decays, whose sum passes through both gaps. A delta, being a speed, has only one.
    slow = math.exp(-1 / frames)
    quick = min(_QUICK, slow**2)
    passing = np.where(space.is_delta, last, (before - last / slow) / (1 / quick - 1 / slow))
    steps = np.arange(1, horizon - row + 1)[:, None]
    smoothed = chunk.copy()
    smoothed[..., row:, :] += (last - passing) * slow**steps + passing * quick**steps
    return smoothed
