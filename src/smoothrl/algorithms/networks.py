"""The networks that the built-in learners share. mlp.py runs the same in NumPy."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.mlp import INPUT_LIMIT

CONSTANT = 1e-4  # an input that varied less than this is centred, but not magnified


class Normaliser(nn.Module):
    """Centres and scales each input, and clips what lies far out."""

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
        self.scale.copy_(torch.where(spread < CONSTANT, 1.0, spread))

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)


class MLP(nn.Module):
    """Linear layers with a SiLU between each two."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        linears = [nn.Linear(*pair) for pair in pairwise((inputs, *hidden, outputs))]
        self.layers = nn.ModuleList(linears)
        self.pairs = [(layer.weight, layer.bias) for layer in linears]

    def forward(self, x: Tensor) -> Tensor:
        for i, (weight, bias) in enumerate(self.pairs):
            if i > 0:
                x = functional.silu(x)
            x = functional.linear(x, weight, bias)
        return x


def drawn_mlp(inputs: int, hidden: Sequence[int], outputs: int, rng: np.random.Generator) -> MLP:
    """With weights from `rng`. PyTorch's own random stream, which is the base's, is left alone."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network = MLP(inputs, hidden, outputs)
        for weight, bias in network.pairs:
            most = max(1, weight.shape[1]) ** -0.5
            weight.copy_(torch.from_numpy(rng.uniform(-most, most, weight.shape)))
            bias.zero_()
    return network


class Actor(MLP):
    """Its output u is in [-1, 1], and starts out as zero."""

    def __init__(self, inputs: int, hidden: Sequence[int], *shape: int) -> None:
        super().__init__(inputs, hidden, math.prod(shape))
        self._shape = shape
        for parameter in self.pairs[-1]:
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).tanh().reshape(*x.shape[:-1], *self._shape)
