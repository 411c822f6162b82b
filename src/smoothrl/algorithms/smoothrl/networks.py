"""The critics of the paper's method."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_ERRORS = 8  # linear functions in each critic, which is more than most tasks have tolerances
_ERROR_GAIN = 1.5  # on their weights, so that they are learned sooner than the network
_ERROR_COST = 4.0  # the value's fall for each unit of their size


class Critics(nn.Module):
    """An ensemble in one matmul a layer: (B, size) to (members, B).

    Each is a network, less the size of a few linear functions of its input. Those can stand for
    the errors that a task must keep within tolerance, and a handful of successes is enough to
    find them. They also make the value fall, and not wander, far from what has been tried.
    """

    def __init__(self, size: int, hidden: Sequence[int], members: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for inputs, outputs in pairwise((size, *hidden, 1)):
            self.weights.append(_uniform(members, outputs, inputs, limit=inputs**-0.5))
            self.biases.append(_uniform(members, outputs, 1, limit=inputs**-0.5))
        self.error_weights = nn.Parameter(_uniform(members * _ERRORS, size, limit=size**-0.5 / 2))
        self.error_biases = nn.Parameter(_uniform(members * _ERRORS, 1, limit=size**-0.5))
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        # The batch is the last axis throughout, where small layers vectorise best.
        (weight, bias), *rest = self._layers
        members = len(weight)
        h = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), x.T).view(members, -1, len(x))
        for weight, bias in rest:
            h = h - h.mean(dim=1, keepdim=True)
            h = h * ((h * h).mean(dim=1, keepdim=True) + 1e-5).rsqrt()  # LayerNorm
            h = torch.baddbmm(bias, weight, functional.silu(h))
        errors = torch.addmm(self.error_biases, self.error_weights, x.T, alpha=_ERROR_GAIN)
        # Quadratic while the errors are small, and linear beyond.
        size = (errors.view(members, _ERRORS, -1).square().sum(dim=1) + 1).sqrt()
        return h.squeeze(1) - _ERROR_COST * (size - 1)


def _uniform(*shape: int, limit: float) -> Tensor:
    return torch.empty(shape).uniform_(-limit, limit)
