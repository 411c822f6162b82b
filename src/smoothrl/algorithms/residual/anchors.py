"""What the actor is held to while it follows the critics: zero, a person, or a success."""

import numpy as np
import torch
from torch import Tensor

from smoothrl.algorithms.learner import Batch


def anchors(sample: Batch, fine_share: Tensor, human_weight: float, zero_weight: float) -> Batch:
    """Where the actor is held (N, J), and how hard it is pulled there."""
    scale = fine_share**2
    human = sample["human"][:, None]
    copying = human * human_weight + sample["is_exemplary"][:, None] / scale
    pull = copying + (1 - human) * zero_weight / scale
    return {"pull": pull, "anchor": copying / (pull + 1e-9) * sample["action"].clamp(-1, 1)}


def with_misses(sample: Batch, spread: Tensor, rng: np.random.Generator) -> Batch:
    """Read each success as the correction of a reference that missed it by about `spread` (J,)."""
    noise = torch.from_numpy(rng.standard_normal(sample["ran"].shape, np.float32))
    miss = noise.to(spread) * spread * sample["is_exemplary"][:, None]
    inputs = sample["inputs"].clone()
    inputs[:, -len(spread) :] -= miss
    return sample | {
        "inputs": inputs,
        "ran": sample["ran"] - miss,
        "action": sample["action"] + miss,
    }
