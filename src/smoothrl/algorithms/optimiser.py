"""PyTorch's AdamW, called so that it costs little beside networks as small as a head's."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_SETTINGS: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True}
_SETTINGS |= {"amsgrad": False, "maximize": False}
_RISE = 0.05  # the share of a fit over which its learning rate rises


def cosine_schedule(done: float) -> float:
    """The share of the learning rate when this share of a fit is done."""
    return min(0.04 + done / _RISE, 0.5 + 0.5 * math.cos(math.pi * done))


class AdamW(nn.Module):
    """The network's parameters become views of one vector. Move it to its device first.

    This is the function behind `torch.optim.AdamW`. That class takes a second to import, and
    several times as long for a step.
    """

    def __init__(self, network: nn.Module, decay: float, max_norm: float | None = None) -> None:
        super().__init__()
        self.weights: list[Tensor] = list(network.parameters())
        self._decay, self._max_norm = decay, max_norm
        self._vector = nn.utils.parameters_to_vector(self.weights).detach()
        nn.utils.vector_to_parameters(self._vector, self.weights)
        self.mean, self.square = (nn.Buffer(torch.zeros_like(self._vector)) for _ in range(2))
        self.steps = nn.Buffer(self._vector.new_zeros(()))

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """One step down this loss, which is returned without its graph."""
        vector, parts = self._vector, torch.autograd.grad(loss, self.weights)
        vector.grad = torch.cat([part.flatten() for part in parts])
        if self._max_norm:
            nn.utils.clip_grad_norm_(vector, self._max_norm, foreach=False)
        state: Any = [vector], [vector.grad], [self.mean], [self.square], [], [self.steps]
        adamw(*state, lr=rate, weight_decay=self._decay, **_SETTINGS)
        return loss.detach()

    @torch.no_grad()
    def average_into(self, averages: list[Tensor], rate: float) -> None:
        """Move a target network's parameters this share of the way to the network's."""
        torch._foreach_lerp_(averages, self.weights, rate)
