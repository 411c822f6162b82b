"""One trained version of a head, with everything that it needs to run."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from smoothrl.core import token
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Array, Message
from smoothrl.core.spec import HeadSpec


@dataclass(frozen=True, eq=False)
class HeadVersion:
    """`tensors` holds `mean`, `scale`, `layers.N.weight`, `layers.N.bias`, and any `token.*`.

    A `residual` head has the layers of its critics too, and of the actor that a server uses.
    """

    version: int
    episodes: int  # that it was learned from
    spec: HeadSpec
    tensors: dict[str, Array]

    def __post_init__(self) -> None:
        size = self.spec.input_size
        fits = self.tensors["mean"].shape == self.tensors["scale"].shape == (size,)
        if self.spec.token_size:
            expected = token.shapes(self.spec.embedding_shape, self.spec.token_size)
            fits = fits and all(self.tensors[key].shape == expected[key] for key in expected)
        for weight, bias in self.layers:
            fits = fits and weight.shape == (len(bias), size)
            size = len(bias)
        if not fits or size != np.prod(self.spec.output_shape):
            raise SmoothRLError(f"head version {self.version} has weights of the wrong size")
        finite = all(np.isfinite(tensor).all() for tensor in self.tensors.values())
        if not finite or self.tensors["scale"].min() <= 0:
            raise SmoothRLError(f"head version {self.version} has weights that are not finite")

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        return layers_of(self.tensors, "layers")

    def to_message(self) -> Message:
        return {**vars(self), "spec": self.spec.to_message()}

    @classmethod
    def from_message(cls, message: Message) -> "HeadVersion":
        return cls(**{**message, "spec": HeadSpec.from_message(message["spec"])})


def layers_of(tensors: Mapping[str, Array], network: str) -> list[tuple[Array, Array]]:
    """Each layer's weight and bias."""
    count = sum(name.startswith(f"{network}.") for name in tensors) // 2
    return [
        (tensors[f"{network}.{i}.weight"], tensors[f"{network}.{i}.bias"]) for i in range(count)
    ]
