"""Head versions: one safetensors file each, weights and normalisation together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Array, Message
from smoothrl.store.files import read_tensors, write_tensors

FORMAT = 1


@dataclass(frozen=True, eq=False)
class HeadVersion:
    """`tensors` holds `mean`, `scale`, and `layers.N.weight` and `layers.N.bias` for each layer."""

    version: int
    episodes: int  # that it was learned from
    spec: HeadSpec
    tensors: dict[str, Array]

    def __post_init__(self) -> None:
        size = self.spec.input_size
        fits = self.tensors["mean"].shape == self.tensors["scale"].shape == (size,)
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
        count = sum(name.endswith(".weight") for name in self.tensors)
        tensors = self.tensors
        return [(tensors[f"layers.{i}.weight"], tensors[f"layers.{i}.bias"]) for i in range(count)]

    def to_message(self) -> Message:
        return {**vars(self), "spec": self.spec.to_message()}

    @classmethod
    def from_message(cls, message: Message) -> "HeadVersion":
        return cls(**{**message, "spec": HeadSpec.from_message(message["spec"])})


class Heads:
    """A folder of versions, numbered from 1. Version 0 is the base alone, and has no file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def latest(self) -> int:
        names = [path.stem[1:] for path in self._folder.glob("v*.safetensors")]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def save(self, head: HeadVersion) -> None:
        about = head.to_message()
        write_tensors(self._path(head.version), "head", FORMAT, about.pop("tensors"), about)

    def load(self, version: int) -> HeadVersion | None:
        if version == 0:
            return None
        path = self._path(version)
        if not path.exists():
            have = f"1 to {self.latest()}, or base" if self.latest() else "base: none was learned"
            raise InputError(f"there is no head version {version} in {self._folder}; use {have}")
        tensors, about = read_tensors(path, "head", FORMAT)
        try:
            return HeadVersion.from_message({**about, "tensors": tensors})
        except (SmoothRLError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}); use another version") from None

    def _path(self, version: int) -> Path:
        return self._folder / f"v{version:06d}.safetensors"
