"""The actor, whose twin is control/head.py, and the critics."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.core.head_spec import INPUT_LIMIT, HeadSpec

# An input that varied less than this in the warm-up is centred but not magnified.
_CONSTANT = 1e-4


class Normaliser(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, inputs: Tensor) -> None:
        """(N, size)"""
        spread = inputs.std(dim=0, correction=0)
        self.mean.copy_(inputs.mean(dim=0))
        self.scale.copy_(torch.where(spread < _CONSTANT, 1.0, spread))

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)


class Actor(nn.Module):
    """Normalised inputs (B, input_size) to u (B, knots, J), which starts out as zero."""

    def __init__(self, spec: HeadSpec, hidden: Sequence[int]) -> None:
        super().__init__()
        self._shape = spec.output_shape
        sizes = (spec.input_size, *hidden, self._shape[0] * self._shape[1])
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers):
            x = layer(functional.silu(x) if i else x)
        return x.tanh().reshape(*x.shape[:-1], *self._shape)


class Critics(nn.Module):
    """An ensemble in one batched matmul a layer: (B, size) to (members, B)."""

    def __init__(self, size: int, hidden: Sequence[int], members: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise((size, *hidden, 1)):
            limit = inputs**-0.5
            self.weights.append(torch.empty(members, inputs, outputs).uniform_(-limit, limit))
            self.biases.append(torch.empty(members, 1, outputs).uniform_(-limit, limit))

    def forward(self, x: Tensor, members: slice | None = None) -> Tensor:
        layers = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        for i, layer in enumerate(layers):
            weight, bias = (part[members] for part in layer) if members else layer
            if i:
                x = functional.silu(torch.layer_norm(x, x.shape[-1:]))
            x = torch.baddbmm(bias, x if i else x.expand(len(weight), -1, -1), weight)
        return x.squeeze(-1)
