"""The normalised actions that a base is trained to give."""

import torch
from torch import Tensor

# In units of the demonstrations' spread. By Chebyshev, under 1 in 2,500 of their actions is as far.
_FARTHEST = 50.0


def within_reach(targets: Tensor) -> Tensor:
    """Where the demonstrations never varied, the target is their one value.

    The base multiplies its output there by next to nothing, so it can give no other. A correction
    that ran in that dimension would be a target of millions, and swamp the loss.
    """
    return torch.where(targets.abs() <= _FARTHEST, targets, 0)
