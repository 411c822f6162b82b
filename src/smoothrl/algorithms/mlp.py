"""The built-in heads' networks, in NumPy. Their weights are `NAME.N.weight` and `NAME.N.bias`."""

import numpy as np

from smoothrl.core.arrays import clipped, silu
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.records.spec import HeadVersion, Weights

INPUT_LIMIT = 10.0  # normalised inputs are clipped to this many standard deviations
HISTORY_DECAY = 0.9  # each stride, of the leaky sum of earlier corrections that a head reads

# As arrays, with which clipping is quicker than with numbers.
_LEAST = np.array(-INPUT_LIMIT, np.float32)
_GREATEST = np.array(INPUT_LIMIT, np.float32)

Layers = list[tuple[Array, Array]]


def layers_of(weights: Weights, name: str = "layers") -> Layers:
    count = sum(key.startswith(f"{name}.") for key in weights) // 2
    return [(weights[f"{name}.{i}.weight"], weights[f"{name}.{i}.bias"]) for i in range(count)]


def check_sizes(version: HeadVersion, inputs: int, outputs: int) -> None:
    weights = version.tensors
    fits = weights["mean"].shape == weights["scale"].shape == (inputs,)
    fits &= bool(weights["scale"].all())
    for weight, bias in layers_of(weights):
        fits &= weight.shape == (len(bias), inputs)
        inputs = len(bias)
    if not fits or inputs != outputs:
        raise SmoothRLError(f"head version {version.version} has weights of the wrong size")


def normalised(inputs: Array, weights: Weights, prefix: str = "") -> Array:
    mean = weights[f"{prefix}mean"]
    scale = weights[f"{prefix}scale"]
    return clipped((inputs - mean) / scale, _LEAST, _GREATEST)


def forward(layers: Layers, x: Array) -> Array:
    """(..., inputs) to (..., outputs)."""
    for i, (weight, bias) in enumerate(layers):
        if i > 0:
            x = silu(x)
        x = x.dot(weight.T) + bias
    return x
