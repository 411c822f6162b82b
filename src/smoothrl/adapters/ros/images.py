"""Image and CompressedImage messages as arrays.

A picture is uint8 (H, W, 3) in RGB, or (H, W, 1) if it is grey. Depth is float32 (H, W) in metres,
with 0 where nothing was measured.
"""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smoothrl.adapters.ros.node import listed
from smoothrl.core.errors import InputError

# Which channels to take, so that they come out as RGB or as grey.
_RGB = slice(3)
_BGR = slice(2, None, -1)
_GREY = slice(1)
# An encoding's kind of number and its channels, and which of them to take. OpenCV's order is BGR.
_PICTURES = {
    "rgb8": ("u1", 3, _RGB),
    "rgb16": ("u2", 3, _RGB),
    "rgba8": ("u1", 4, _RGB),
    "rgba16": ("u2", 4, _RGB),
    "bgr8": ("u1", 3, _BGR),
    "bgr16": ("u2", 3, _BGR),
    "bgra8": ("u1", 4, _BGR),
    "bgra16": ("u2", 4, _BGR),
    "mono8": ("u1", 1, _GREY),
    "mono16": ("u2", 1, _GREY),
    "8UC1": ("u1", 1, _GREY),
    "8UC3": ("u1", 3, _BGR),
    "8UC4": ("u1", 4, _BGR),
}
_DEPTHS = {"16UC1": ("u2", 0.001), "32FC1": ("f4", 1.0)}  # and the metres in a unit (REP 118)
_LUMA_AT = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}  # in each pixel's two bytes
# Encodings of colour that image_transport compresses as one channel, be it grey or a mosaic.
_NOT_GREY = ("bayer", "yuv", "uyvy", "yuyv", "nv")
_FROM_YUV = np.array([[1.164, 1.164, 1.164], [0, -0.392, 2.017], [1.596, -0.813, 0]], np.float32)
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format, and how 32FC1 was quantised


def from_raw(message: Any) -> NDArray[Any]:
    encoding = message.encoding
    if encoding in _DEPTHS:
        number, unit = _DEPTHS[encoding]
        return _metres(_pixels(message, number, 1)[..., 0] * np.float32(unit))
    if encoding in _LUMA_AT:
        return _from_yuv(_pixels(message, "u1", 2), _LUMA_AT[encoding])
    if encoding not in _PICTURES:
        raise InputError(
            f"its encoding is '{encoding}'; have the driver or image_proc publish one of "
            f"{listed([*_PICTURES, *_DEPTHS, *_LUMA_AT])}"
        )
    number, channels, taken = _PICTURES[encoding]
    return _eight_bits(_pixels(message, number, channels)[..., taken])


def from_compressed(message: Any) -> NDArray[Any]:
    """Its `format` is such as "jpeg", or "rgb8; jpeg compressed bgr8" from image_transport."""
    encoding, _, method = message.format.partition(";")
    data = bytes(message.data)
    is_depth = "compressedDepth" in method
    picture = data[_DEPTH_HEADER.size :] if is_depth else data
    try:
        image = Image.open(io.BytesIO(picture), formats=("JPEG", "PNG"))
        is_grey = image.mode == "L" or image.mode.startswith("I")
        pixels = np.asarray(image if is_grey else image.convert("RGB"))
    except OSError:
        raise InputError(f"its '{message.format}' is not a whole JPEG or PNG picture") from None
    if is_depth and encoding == "32FC1":
        _, scale, offset = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(divide="ignore"):
            return _metres(np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), 0))
    if is_depth or encoding == "16UC1":
        if image.mode == "L":
            raise InputError("its depth has lost all but 8 bits; use the compressedDepth topic")
        return _metres(pixels * np.float32(_DEPTHS["16UC1"][1]))
    if is_grey and encoding.startswith(_NOT_GREY):
        raise InputError(
            f"its '{message.format}' has lost its colours; have the driver or image_proc publish "
            "rgb8, and compress that"
        )
    if is_grey:
        return _eight_bits(pixels[..., None])
    # Such pixels went to OpenCV's encoder, which takes BGR, as RGB.
    return _eight_bits(pixels[..., _BGR if "compressed rgb" in method else _RGB])


def _pixels(message: Any, number: str, channels: int) -> NDArray[Any]:
    """(H, W, channels), without the padding at the end of each row."""
    dtype = np.dtype(number).newbyteorder(">" if message.is_bigendian else "<")
    height = message.height
    width = message.width
    step = message.step
    row = width * channels * dtype.itemsize
    if height == 0 or width == 0 or step < row or len(message.data) < height * step:
        raise InputError(
            f"its {len(message.data)} bytes, with {step} to a row, do not hold {width} x {height} "
            f"pixels of {message.encoding}"
        )
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    return np.ndarray((height, width, channels), dtype, message.data, strides=strides)


def _eight_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(pixels >> 8 if pixels.itemsize > 1 else pixels, np.uint8)


def _metres(depth: NDArray[Any]) -> NDArray[np.float32]:
    return np.where(np.isfinite(depth), depth, 0).astype(np.float32)


def _from_yuv(pixels: NDArray[Any], luma_at: int) -> NDArray[np.uint8]:
    """BT.601, as OpenCV has it. Two pixels share their U and V."""
    shared = pixels[..., 1 - luma_at].reshape(len(pixels), -1, 2).repeat(2, axis=1)
    yuv = np.concatenate([pixels[..., luma_at, None], shared], axis=2, dtype=np.float32)
    rgb: NDArray[Any] = (yuv - np.array([16, 128, 128], np.float32)) @ _FROM_YUV
    return rgb.round().clip(0, 255).astype(np.uint8)
