"""PyTorch's AdamW, as the built-in learners use it."""

import math

import torch
from torch import Tensor, nn

_RISE = 0.05  # the share of a fit over which its learning rate rises


def cosine_schedule(done: float) -> float:
    """The share of the learning rate when this share of a fit is done."""
    return min(0.04 + done / _RISE, 0.5 + 0.5 * math.cos(math.pi * done))


class AdamW(torch.optim.AdamW):
    """For one network, which must be on its device already. Each step states its own rate."""

    def __init__(self, network: nn.Module, decay: float, max_norm: float | None = None) -> None:
        self.weights: list[Tensor] = list(network.parameters())
        self._max_norm = max_norm
        super().__init__(self.weights, weight_decay=decay, fused=True)

    @property
    def has_stepped(self) -> bool:
        return bool(self.state)

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """One step down this loss, which is returned without its graph."""
        # A loss may pass through other networks too, whose gradients are not wanted.
        gradients = torch.autograd.grad(loss, self.weights)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.contiguous()  # the fused step takes it to lie as its weight does
        if self._max_norm:
            nn.utils.clip_grad_norm_(self.weights, self._max_norm)
        self.param_groups[0]["lr"] = rate
        self.step()
        return loss.detach()

    @torch.no_grad()
    def average_into(self, averages: list[Tensor], rate: float) -> None:
        """Move a target network's parameters this share of the way to the network's."""
        for average, weight in zip(averages, self.weights, strict=True):
            average.lerp_(weight, rate)
