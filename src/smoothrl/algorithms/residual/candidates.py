"""What can be made of the base's candidates without the critics."""

from dataclasses import replace

import numpy as np

from smoothrl.control.head import Proposal
from smoothrl.core.protocols import Array, Mask
from smoothrl.records.spec import HeadSpec

_SAME_WAY = 3.0  # times the spacing of the samples
_SAME_WAY_IN_ONE = 5.0  # likewise in one dimension, where neighbours lie closer
_WITHIN_REACH = 2.0  # bounds, halfway across which a correction could have gone too


def mismatches(proposal: Proposal, spec: HeadSpec) -> Array:
    """(N,): how far each candidate's first rows are from the committed actions, over the mean.

    Those rows never run. The rest of a chunk makes sense only if the robot did much the same.
    """
    candidates = proposal.answer["candidates"]
    if proposal.committed is None or not spec.budget:
        return np.zeros(len(candidates), np.float32)
    gaps = spec.scaled(spec.space.clip(candidates[:, : spec.budget]) - proposal.committed)
    misses = np.square(gaps).mean(axis=(1, 2))
    return np.asarray(misses / (misses.mean() + 1e-4), np.float32)


def averaged(proposal: Proposal, spec: HeadSpec) -> Proposal:
    """With one chunk: the mean of the candidates that go the way that the robot is going.

    A binary dimension, and one that the head may not correct, stays as the base sampled it.
    """
    answer = proposal.answer.copy()
    candidates = spec.space.clip(answer.pop("candidates"))
    nearest = int(mismatches(proposal, spec).argmin())
    mean = candidates[same_way(spec.scaled(candidates), nearest)].mean(axis=0)
    is_averaged = np.not_equal(spec.residual_bound, 0) & ~spec.space.is_binary
    answer["actions"] = np.where(is_averaged, mean, candidates[nearest])
    return replace(proposal, answer=answer)


def same_way(chunks: Array, chosen: int) -> Mask:
    """(N, H, J), in units of the bound, to (N,): those that are of the chosen one's mode.

    Halfway between two ways round an obstacle is the obstacle. The ways may differ a little in many
    dimensions, or in one alone, which the scatter of the others would hide.
    """
    squares = np.square(chunks[:, None] - chunks).mean(axis=2)
    overall = np.sqrt(squares.mean(axis=2))
    each = np.sqrt(squares)
    is_near = overall[chosen] <= _SAME_WAY * _spacing(overall)
    reach = np.maximum(_SAME_WAY_IN_ONE * _spacing(each), _WITHIN_REACH)
    is_same: Mask = is_near & (each[chosen] <= reach).all(axis=1)
    return is_same


def _spacing(distances: Array) -> Array:
    """(N, N, ...) to (...): the usual distance to a sample's nearest, which shares its mode."""
    half = (len(distances) - 1) // 2
    nearest = np.sort(distances, axis=1)[:, min(1, half)]
    spacing: Array = np.sort(nearest, axis=0)[half]
    return spacing
