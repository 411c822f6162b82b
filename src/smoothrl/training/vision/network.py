"""perception/encoder.py in PyTorch, with the decoder that it is fitted through."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from smoothrl.algorithms.learner import as_arrays
from smoothrl.algorithms.networks import MLP
from smoothrl.core.protocols import Array
from smoothrl.perception.encoder import (
    DARKEST,
    KEYPOINT_GAIN,
    PREFIX,
    STRIDES,
    cell_centres,
    padding_for,
)

# Of each camera. With a dozen, one fit in four leaves a small object without any.
KEYPOINTS = 32
_SIDES = (4, 4, 3, 1)  # of the convolutions
_CHANNELS = (3, 16, 16, 16)  # that each of them takes
_HIDDEN = 128  # units, between the keypoints and the features, and in the decoder


class Keypoints(nn.ModuleList):
    """One camera's pictures (B, h, w, 3), from 0 to 255, to its keypoints (B, K, 2)."""

    def __init__(self, count: int) -> None:
        layers = zip(_CHANNELS, (*_CHANNELS[1:], count), _SIDES, STRIDES, strict=True)
        super().__init__(
            nn.Conv2d(inputs, outputs, side, stride, padding_for(side))
            for inputs, outputs, side, stride in layers
        )
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight, nonlinearity="relu")
            else:
                nn.init.zeros_(weight)

    def forward(self, pictures: Tensor) -> Tensor:
        x = pictures.permute(0, 3, 1, 2).float()
        brightness = x.mean(dim=(2, 3), keepdim=True)
        x = (x - brightness) * (2 / (brightness + DARKEST))
        for i, convolution in enumerate(self):
            x = convolution(x.relu_() if i else x)
        attention = x.flatten(2).softmax(dim=2).view(x.shape)
        rows, columns = (x.new_tensor(cell_centres(cells)) for cells in x.shape[2:])
        return torch.stack([attention.sum(dim=2) @ columns, attention.sum(dim=3) @ rows], dim=2)


class VisionNetwork(nn.Module):
    """The decoder turns the features, and the task, into `targets` numbers."""

    def __init__(
        self,
        cameras: Sequence[str],
        size: int,
        tasks: int,
        targets: int,
        keypoints: int = KEYPOINTS,
    ) -> None:
        super().__init__()
        self.cameras = sorted(cameras)
        self.camera = nn.ModuleList(Keypoints(keypoints) for _ in cameras)
        self.hidden = nn.Linear(2 * keypoints * len(cameras), _HIDDEN)
        self.output = nn.Linear(_HIDDEN, size)
        self.decoder = MLP(size + tasks, [_HIDDEN], targets)

    def keypoints(self, pictures: Mapping[str, Tensor]) -> Tensor:
        """(B, cameras, K, 2)"""
        networks = zip(self.cameras, self.camera, strict=True)
        return torch.stack([network(pictures[name]) for name, network in networks], dim=1)

    def forward(self, keypoints: Tensor) -> Tensor:
        """To the features (B, size)."""
        points = KEYPOINT_GAIN * keypoints.flatten(1)
        features: Tensor = self.output(functional.silu(self.hidden(points)))
        return features

    def arrays(self) -> dict[str, Array]:
        return as_arrays({self._stored(key): value for key, value in self.state_dict().items()})

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        self.load_state_dict({k: torch.tensor(arrays[self._stored(k)]) for k in self.state_dict()})

    def _stored(self, key: str) -> str:
        """A camera's weights are stored under its name. The decoder's are no part of a head."""
        part, *rest = key.split(".")
        if part == "decoder":
            return key
        if part == "camera":
            rest[0] = self.cameras[int(rest[0])]
        return PREFIX + ".".join([part, *rest])
