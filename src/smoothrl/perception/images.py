"""Layout, size and compression of one image."""

import io
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[Any]

NOT_COLOURS = r"(?i)depth|cloud|points|xyz|normals|pcd"  # keys, though they may have 3 channels

_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_LEAST_SIDE = 10  # a narrower table is a list of points


def is_chw(image: Pixels) -> bool:
    return image.ndim == 3 and image.shape[0] in _CHANNELS and image.shape[2] not in _CHANNELS


def may_be_frames(image: Pixels) -> bool:
    """Four planes first are as likely to be grey frames as RGBA, so none may be dropped."""
    return is_chw(image) and len(image) == 4


def to_hwc(image: Pixels) -> Pixels:
    return image.transpose(1, 2, 0) if is_chw(image) else np.atleast_3d(image)


def is_grey(image: Pixels) -> bool:
    return bool(to_hwc(image).shape[2] == 1)


def unstacked(images: Pixels) -> list[Pixels]:
    """One picture, or those along the leading axes of several cameras or frames."""
    if images.ndim == 3 and len(images) < _LEAST_SIDE <= images.shape[2] and not is_chw(images):
        return list(images)  # grey frames
    return list(images.reshape(-1, *images.shape[-3:])) if images.ndim > 3 else [images]


def could_be_colour(array: Pixels) -> bool:
    """It has the shape of a colour picture, and nothing negative, as a point cloud would."""
    return is_viewable(array) and not is_grey(unstacked(array)[0]) and bool(array.min() >= 0)


def is_viewable(array: Pixels) -> bool:
    """Whether it has the shape of a picture, or of a stack of them. A depth map has."""
    if not array.size:
        return False
    height, width, channels = to_hwc(unstacked(array)[0]).shape
    return channels in _CHANNELS and min(height, width) >= (_LEAST_SIDE if array.ndim == 2 else 2)


def is_picture(array: Pixels) -> bool:
    """Whether it holds what an image encoder can read, as depth and point clouds do not."""
    if not is_viewable(array):
        return False
    if array.dtype.kind == "f":
        return bool(array.min() >= -1 / 255 and array.max() <= 256 / 255)
    return bool(array.dtype == np.uint8 or (could_be_colour(array) and array.max() < 256))


def to_uint8(image: Pixels) -> Pixels:
    """A float image runs from 0 to 1."""
    if image.dtype == np.uint8:
        return image
    scaled = image * 255 if image.dtype.kind == "f" else image
    if scaled.min() < -1 or scaled.max() > 256:
        raise ValueError(
            f"its pixels run from {image.min():g} to {image.max():g}; "
            "give uint8, or floats from 0 to 1"
        )
    return np.asarray(np.rint(scaled).clip(0, 255), np.uint8)


def viewable(image: Pixels, is_bgr: bool = False) -> Pixels:
    """As `to_rgb`. One with other values, such as a depth map, then spans black to white."""
    return all_viewable([image], is_bgr)[0]


def all_viewable(film: Sequence[Pixels], is_bgr: bool = False) -> list[Pixels]:
    """One camera's pictures, on one scale, so that a change of depth shows."""
    if film[0].dtype != np.uint8:
        film = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in film]
        least = min(image.min() for image in film)
        most = max(image.max() for image in film)
        if least < 0 or most > 1:
            film = [(image - least) / (most - least or 1) for image in film]
    return [swap_red_and_blue(to_rgb(image)) if is_bgr else to_rgb(image) for image in film]


def to_rgb(image: Pixels) -> Pixels:
    """Any layout and type to (h, w, 3) uint8."""
    pixels = to_uint8(to_hwc(image))
    pixels = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def to_float(image: Pixels) -> Pixels:
    return image / np.float32(255) if image.dtype == np.uint8 else image.astype(np.float32)


def swap_red_and_blue(image: Pixels) -> Pixels:
    """In one picture or a stack of them. An alpha channel stays last."""
    axis = -3 if image.size and is_chw(unstacked(image)[0]) else -1
    if image.ndim < 3 or image.shape[axis] not in (3, 4):
        return image
    return image.take([2, 1, 0, 3][: image.shape[axis]], axis)


def resize(image: Pixels, size: Sequence[int], pad: bool = False) -> Pixels:
    """(h, w, C) to `size`, which is height and width. `pad` keeps its shape, between black bars."""
    height, width = size
    if image.shape[:2] == (height, width):
        return image
    if pad:
        shrink = max(image.shape[0] / height, image.shape[1] / width)
        inner = resize(image, [max(1, int(side / shrink)) for side in image.shape[:2]])
        padded = np.zeros((height, width, image.shape[2]), inner.dtype)
        top = (height - inner.shape[0]) // 2
        left = (width - inner.shape[1]) // 2
        padded[top : top + inner.shape[0], left : left + inner.shape[1]] = inner
        return padded
    if image.dtype == np.uint8 and image.shape[2] == 3:
        planes = [image]
    else:  # Pillow has no other modes with several channels
        planes = list(np.moveaxis(image.astype(np.float32), 2, 0))
    resized = [
        Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in planes
    ]
    return np.dstack([np.asarray(plane) for plane in resized]).astype(image.dtype, copy=False)


def colours(image: Pixels, side: int) -> Pixels:
    """Any image to (side, side, 27): how much of each of 27 colours each cell of a grid has.

    A small network tells "this colour is there" far sooner from these than from RGB.
    """
    small = Image.fromarray(to_rgb(image)).resize((4 * side, 4 * side), Image.Resampling.BOX)
    levels = 2 * to_float(np.asarray(small))[..., None] - np.arange(3, dtype=np.float32)
    red, green, blue = np.moveaxis(np.maximum(0, 1 - np.abs(levels)), 2, 0)
    shares = red[..., None, None] * green[..., None, :, None] * blue[..., None, None, :]
    return np.asarray(shares.reshape(side, 4, side, 4, 27).mean(axis=(1, 3)))


def to_jpeg(image: Pixels, quality: int, has_full_colour: bool = False) -> bytes:
    """(h, w, 3) uint8. Colour is usually kept at half the resolution, which dims a small light."""
    subsampling = "4:4:4" if has_full_colour else "4:2:0"
    # Pillow lets other threads run, such as the control loop, only while it writes to a real file.
    with open(os.memfd_create("jpeg"), "w+b") if sys.platform == "linux" else io.BytesIO() as file:
        Image.fromarray(image).save(file, "JPEG", quality=quality, subsampling=subsampling)
        file.seek(0)
        return file.read()


def to_png(image: Pixels) -> bytes:
    """(h, w, 3) uint8, or (h, w) uint16"""
    data = io.BytesIO()
    Image.fromarray(image).save(data, "PNG", compress_level=1)
    return data.getvalue()


def thumbnail(image: Pixels, side: int, is_bgr: bool = False) -> bytes:
    """Any picture as a JPEG for a person to look at, with at most this many pixels on a side."""
    image = to_hwc(image)
    step = math.ceil(max(image.shape[:2]) / side)
    return to_jpeg(viewable(image[::step, ::step], is_bgr), quality=85)


def from_jpeg(data: bytes, max_bytes: int) -> Pixels:
    """(h, w, 3) uint8. Raises ValueError, before decoding, if that would exceed `max_bytes`."""
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
            if 3 * image.width * image.height > max_bytes:
                raise ValueError(f"{image.width} x {image.height} pixels exceed the size limit")
            return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("it is not a readable JPEG") from None
