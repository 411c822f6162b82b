"""A stored camera's images, in the size, layout and colour order of the robot's camera."""

from collections.abc import Iterator, Sequence

import numpy as np

from smoothrl.demos.dataset import Dataset, refusal
from smoothrl.demos.records import Decoder, Robot, Shape
from smoothrl.perception import images
from smoothrl.perception.images import Pixels


def check_size(dataset: Dataset, robot: Robot, key: str, name: str) -> None:
    ours = robot.camera_shapes[key]
    theirs = dataset.features[name].shape
    wanted = _as_hwc(ours)
    stored = _as_hwc(theirs)
    if wanted != stored and not (dataset.is_export and wanted == (*stored[:2], 1)):
        raise refusal(
            dataset.path,
            f"its camera '{name}' has shape {theirs} and the robot's '{key}' has {ours}; "
            "resize the images, or set the robot's camera to their size",
        )


def as_robots(decode: Decoder, stored: Shape, robot: Robot, key: str, source: str) -> Decoder:
    shape = robot.camera_shapes[key]

    def convert(picture: Pixels, frame: int) -> Pixels:
        if _as_hwc(picture.shape) != _as_hwc(stored):
            raise refusal(
                source,
                f"the image for '{key}' has shape {picture.shape} at frame {frame} and the "
                f"metadata says {stored}; write the dataset again",
            )
        try:
            if not np.isfinite(picture).all():
                raise ValueError("its pixels are not all finite; repair or remove this episode")
            pixels = images.to_uint8(images.to_hwc(picture))[..., : _as_hwc(shape)[-1]]
        except ValueError as error:
            raise refusal(source, f"the image for '{key}' at frame {frame}: {error}") from None
        if robot.declared.get("color_order") == "bgr":
            pixels = images.swap_red_and_blue(pixels)
        if images.is_chw(_blank(shape)):
            pixels = pixels.transpose(2, 0, 1)
        return np.ascontiguousarray(pixels).reshape(shape)

    def converted(frames: Sequence[int]) -> Iterator[Pixels]:
        return map(convert, decode(frames), frames)

    return converted


def _as_hwc(shape: Shape) -> Shape:
    return images.to_hwc(_blank(shape)).shape


def _blank(shape: Shape) -> Pixels:
    return np.broadcast_to(np.uint8(0), shape)
