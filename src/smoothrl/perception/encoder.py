"""The head's picture encoder, in NumPy. training/vision/network.py is the same in PyTorch.

For each camera, a few convolutions end in a spatial softmax, which gives keypoints. A small MLP
turns the keypoints of all cameras into the visual features that the head reads beside the state.
The clone reads the keypoints too.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from smoothrl.core.arrays import silu
from smoothrl.core.protocols import Array
from smoothrl.perception.reduced_pictures import Picture, Reduced

PREFIX = "vision."  # of its weights, among a head's
VISUAL_SIZE = 16  # of a new head
STRIDES = (2, 2, 1, 1)  # of the convolutions
KEYPOINT_GAIN = 3.0  # keypoints move over only a small part of a picture
DARKEST = 8.0  # grey levels, added to a picture's brightness so that noise is not magnified


class Encoder:
    """`cameras` are those that it was fitted on, in the order of their keypoints."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.cameras = cameras_of(weights)
        self._convolutions = {
            camera: [
                _as_matrix(weights, f"{PREFIX}camera.{camera}.{i}") for i in range(len(STRIDES))
            ]
            for camera in self.cameras
        }
        self._hidden = weights[f"{PREFIX}hidden.weight"], weights[f"{PREFIX}hidden.bias"]
        self._output = weights[f"{PREFIX}output.weight"], weights[f"{PREFIX}output.bias"]
        self._latest: dict[str, tuple[Picture, Array]] = {}

    def all_keypoints(self, pictures: Reduced) -> Array:
        """(P,), of each camera in turn. A picture that is the same object is not encoded again."""
        for camera in self.cameras:
            picture = pictures[camera]
            if camera not in self._latest or self._latest[camera][0] is not picture:
                self._latest[camera] = picture, self.keypoints(camera, picture)
        points = [self._latest[camera][1] for camera in self.cameras]
        return np.concatenate(points, axis=None)

    def features(self, keypoints: Array) -> Array:
        """(P,) to (visual_size,)."""
        weight, bias = self._hidden
        hidden = silu(weight @ (KEYPOINT_GAIN * keypoints) + bias)
        weight, bias = self._output
        return np.asarray(weight @ hidden + bias, np.float32)

    def keypoints(self, camera: str, picture: Picture) -> Array:
        """(K, 2): x and y, each from -1 to 1 across the picture."""
        attention = self.attention(camera, picture)
        height, width, _ = attention.shape
        x = cell_centres(width) @ attention.sum(axis=0)
        y = cell_centres(height) @ attention.sum(axis=1)
        return np.stack([x, y], axis=1)

    def attention(self, camera: str, picture: Picture) -> Array:
        """(h, w, K): where each keypoint looks. Each of the K maps adds up to 1."""
        x = picture.astype(np.float32)
        # Each colour is measured against its own mean, so the light's strength and tint drop out.
        brightness = x.mean(axis=0).mean(axis=0)
        x = (x - brightness) * (2 / (brightness + DARKEST))
        layers = zip(self._convolutions[camera], STRIDES, strict=True)
        for i, ((side, weight, bias), stride) in enumerate(layers):
            patches = _patches(np.maximum(x, 0) if i else x, side, stride)
            x = (patches.reshape(-1, len(weight)) @ weight + bias).reshape(*patches.shape[:2], -1)
        odds = np.exp(x - x.max(axis=(0, 1)))
        return np.asarray(odds / odds.sum(axis=(0, 1)), np.float32)


def encoder_in(weights: Mapping[str, Array]) -> Encoder | None:
    """A head has none until one has been fitted, or if its pictures told nothing."""
    return Encoder(weights) if cameras_of(weights) else None


def keypoint_size(weights: Mapping[str, Array]) -> int:
    """P, the numbers in all cameras' keypoints. It is 0 without an encoder."""
    key = f"{PREFIX}hidden.weight"
    return weights[key].shape[1] if key in weights else 0


def cameras_of(weights: Mapping[str, Array]) -> list[str]:
    start = f"{PREFIX}camera."
    end = ".0.weight"
    keys = [key for key in weights if key.startswith(start) and key.endswith(end)]
    return sorted(key.removeprefix(start).removesuffix(end) for key in keys)


def cell_centres(count: int) -> Array:
    return np.asarray((2 * np.arange(count) + 1) / count - 1, np.float32)


def padding_for(side: int) -> int:
    return (side - 1) // 2


def _as_matrix(weights: Mapping[str, Array], name: str) -> tuple[int, Array, Array]:
    """A convolution's side, its weight (side * side * inputs, outputs), and its bias."""
    kernel = weights[f"{name}.weight"]  # (outputs, inputs, side, side), as PyTorch has it
    matrix = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel))
    return kernel.shape[-1], np.ascontiguousarray(matrix), weights[f"{name}.bias"]


def _patches(x: Array, side: int, stride: int) -> Array:
    """(H, W, C) to (h, w, side, side, C)."""
    margin = padding_for(side)
    height, width, channels = x.shape
    padded = np.zeros((height + 2 * margin, width + 2 * margin, channels), np.float32)
    padded[margin : margin + height, margin : margin + width] = x
    return sliding_window_view(padded, (side, side, channels))[::stride, ::stride, 0]
