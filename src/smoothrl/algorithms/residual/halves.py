"""Critics come in pairs. With pictures, partners learn from opposite halves of the episodes.

One critic can explain a few hundred outcomes by anything at all. A slope that its partner finds
too, in other episodes, is real.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from smoothrl.algorithms.replay import draw
from smoothrl.core.protocols import Array, Mask

# For Fibonacci hashing, since tasks and canaries follow an episode's number.
_MIXER = 0x9E3779B97F4A7C15


def halves_of(episodes: Array, members: int) -> Mask:
    """(members, N): the rows that each learns from. One with no partner has them all."""
    mixed = episodes.astype(np.uint64) * np.uint64(_MIXER)
    halves = np.ones((members, len(episodes)), bool)
    for pair in range(members // 2):
        halves[2 * pair] = (mixed >> np.uint64(63 - pair)) % np.uint64(2) == 0
        halves[2 * pair + 1] = ~halves[2 * pair]
    return halves


def dealt_rows(
    lessons: Mask, odds: Array, shape: tuple[int, int], rng: np.random.Generator
) -> NDArray[np.intp]:
    """(batches, members, B): rows by their odds, for each member from its own if it has any."""
    draws = [draw(odds * own if odds[own].any() else odds, shape, rng) for own in lessons]
    return np.stack(draws, axis=1)


def agreement(slopes: Tensor) -> Tensor:
    """(members, N, J) to (N,), from 0 to 1: the share of the mean slope that is signal.

    As far as partners' errors are independent, the product of their slopes estimates the square of
    the true one. The square of the mean slope has their errors in it as well.
    """
    pairs = len(slopes) // 2
    if not pairs:
        return slopes.new_ones(slopes.shape[1])
    signal = (slopes[0 : 2 * pairs : 2] * slopes[1 : 2 * pairs : 2]).sum(dim=-1).mean(dim=0)
    return (signal / (slopes.mean(dim=0).square().sum(dim=-1) + 1e-9)).clamp(0, 1)
