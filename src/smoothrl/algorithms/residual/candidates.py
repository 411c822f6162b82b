"""What can be made of the base's candidates without the critics."""

from dataclasses import replace

import numpy as np

from smoothrl.control.consensus import one_mode
from smoothrl.control.head import Proposal
from smoothrl.core.protocols import Array
from smoothrl.records.spec import HeadSpec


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

    A dimension that the head may not correct stays as the base sampled it.
    """
    answer = proposal.answer.copy()
    candidates = spec.space.clip(answer.pop("candidates"))
    nearest = int(mismatches(proposal, spec).argmin())
    # In units of the bound, or a gripper's scatter could hide the modes of the joints.
    mean = spec.space.mean(candidates[one_mode(spec.scaled(candidates), nearest)])
    answer["actions"] = np.where(spec.residual_bound, mean, candidates[nearest])
    return replace(proposal, answer=answer)
