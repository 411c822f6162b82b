"""The actor, whose twin is control/head.py, and the critics."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.mlp import INPUT_LIMIT
from smoothrl.algorithms.smoothrl.spec import ChunkSpec

# An input that varied less than this in the warm-up is centred but not magnified.
CONSTANT = 1e-4
_ERRORS, _ERROR_GAIN, _ERROR_COST = 8, 1.5, 4.0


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
        self.scale.copy_(torch.where(spread < CONSTANT, 1.0, spread))

    def forward(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)


class Actor(nn.Module):
    """Normalised inputs (B, input_size) to u (B, knots, J), which starts out as zero."""

    def __init__(self, spec: ChunkSpec, hidden: Sequence[int]) -> None:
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


class Trace(NamedTuple):
    """What a pass through the critics leaves for its gradients."""

    x: Tensor
    hidden: list[tuple[Tensor, Tensor, Tensor]]  # each layer's gain, before and after SiLU
    errors: Tensor
    size: Tensor
    output: Tensor


class Critics(nn.Module):
    """An ensemble in one matmul a layer: (B, size) to (members, B).

    Each is a network, less the size of a few linear functions of its input. Those can stand for
    the errors that a task must keep within tolerance, and a handful of successes is enough to
    find them. They also make the value fall, and not wander, far from what has been tried.
    """

    def __init__(self, size: int, hidden: Sequence[int], members: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise((size, *hidden, 1)):
            self.weights.append(_uniform(members, outputs, inputs, limit=inputs**-0.5))
            self.biases.append(_uniform(members, outputs, 1, limit=inputs**-0.5))
        self.error_weights = nn.Parameter(_uniform(members * _ERRORS, size, limit=size**-0.5 / 2))
        self.error_biases = nn.Parameter(_uniform(members * _ERRORS, 1, limit=size**-0.5))
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        return self.trace(x).output

    def trace(self, x: Tensor) -> Trace:
        # The batch is the last axis throughout, where small layers vectorise best.
        (weight, bias), *rest = self._layers
        members, hidden = len(weight), []
        h = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), x.T).view(members, -1, len(x))
        for weight, bias in rest:
            h = h - h.mean(dim=1, keepdim=True)
            gain = ((h * h).mean(dim=1, keepdim=True) + 1e-5).rsqrt()  # LayerNorm
            hidden.append((gain, normal := h * gain, active := functional.silu(normal)))
            h = torch.baddbmm(bias, weight, active)
        errors = torch.addmm(self.error_biases, self.error_weights, x.T, alpha=_ERROR_GAIN)
        errors = errors.view(members, _ERRORS, -1)
        # Quadratic while the errors are small, and linear beyond.
        size = ((errors * errors).sum(dim=1) + 1).sqrt()
        return Trace(x, hidden, errors, size, torch.sub(h.squeeze(1), size - 1, alpha=_ERROR_COST))

    def gradient(self, trace: Trace, slope: Tensor) -> list[Tensor]:
        """For each of `parameters()`, from the slope (members, B) of a loss at the output.

        Autograd gives the same, and at these sizes takes twice as long.
        """
        weights: list[Tensor] = []
        biases: list[Tensor] = []
        first, errors = self._back(trace, slope, weights, biases)
        weights.append(first @ trace.x)
        biases.append(first.sum(dim=1))
        of_errors = [errors @ trace.x * _ERROR_GAIN, errors.sum(dim=1)]
        return [*of_errors, *reversed(weights), *reversed(biases)]

    def input_gradient(self, trace: Trace, slope: Tensor, columns: slice) -> Tensor:
        """Likewise for some columns of the input: (B, columns)."""
        first, errors = self._back(trace, slope)
        direct: Tensor = first.T @ self._layers[0][0].flatten(0, 1)[:, columns]
        return direct.addmm_(errors.T, self.error_weights[:, columns], alpha=_ERROR_GAIN)

    def _back(
        self,
        trace: Trace,
        slope: Tensor,
        weights: list[Tensor] | None = None,
        biases: list[Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The slopes at the first layer's output and at the errors, each (rows, B)."""
        g = slope[:, None]
        for (weight, _), (gain, normal, active) in zip(
            self._layers[:0:-1], reversed(trace.hidden), strict=True
        ):
            if weights is not None and biases is not None:
                weights.append(torch.bmm(g, active.mT))
                biases.append(g.sum(dim=2))
            g = weight.mT * g if g.shape[1] == 1 else torch.bmm(weight.mT, g)
            g = torch.ops.aten.silu_backward.default(g, normal)
            g.addcmul_(normal, (g * normal).mean(dim=1, keepdim=True), value=-1)
            g.sub_(g.mean(dim=1, keepdim=True)).mul_(gain)
        errors = trace.errors * (slope / trace.size * -_ERROR_COST)[:, None]
        return g.flatten(0, 1), errors.flatten(0, 1)


def _uniform(*shape: int, limit: float) -> Tensor:
    return torch.empty(shape).uniform_(-limit, limit)
