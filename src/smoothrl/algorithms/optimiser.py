"""AdamW for networks so small that PyTorch's own optimiser costs as much as they do."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class AdamW(nn.Module):
    """The network's parameters become views of one vector. Move it to its device first."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(self, network: nn.Module, decay: float, max_norm: float | None = None) -> None:
        super().__init__()
        self.weights: list[Tensor] = list(network.parameters())
        self._decay, self._max_norm = decay, max_norm
        self._vector = nn.utils.parameters_to_vector(self.weights).detach()
        nn.utils.vector_to_parameters(self._vector, self.weights)
        for name in ("mean", "square"):
            self.register_buffer(name, torch.zeros_like(self._vector))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """One step down this loss, which is returned without its graph."""
        self.step(torch.autograd.grad(loss, self.weights), rate)
        return loss.detach()

    def step(self, parts: Sequence[Tensor], rate: float) -> None:
        """Descend a gradient, given for each of `weights`."""
        gradient, steps = torch.cat([part.flatten() for part in parts]), int(self.steps.add_(1))
        if self._max_norm:
            gradient.mul_(self._max_norm / gradient.norm().clamp(min=self._max_norm))
        self.mean.lerp_(gradient, 1 - _BETAS[0])
        self.square.lerp_(gradient.square_(), 1 - _BETAS[1])
        size = (self.square / (1 - _BETAS[1] ** steps)).sqrt_().add_(_EPSILON)
        self._vector.mul_(1 - rate * self._decay)
        self._vector.addcdiv_(self.mean, size, value=-rate / (1 - _BETAS[0] ** steps))
