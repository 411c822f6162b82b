"""Images as a recording holds them: camera pictures as JPEG, and everything else exactly."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from smoothrl.perception import images
from smoothrl.perception.images import Pixels

# The encodings of Foxglove's RawImage, by type and number of channels.
RAW = {
    "mono8": ("|u1", 1),
    "rgb8": ("|u1", 3),
    "rgba8": ("|u1", 4),
    "16UC1": ("<u2", 1),
    "32FC1": ("<f4", 1),
}
MOST_SHARE = 0.09  # of its raw size, for a JPEG. The rest of a tenth is for states and actions.
MEASURED = re.compile(rf"{images.NOT_COLOURS}|mask|seg(m|\b|_)|label")  # keys, of exact values

_RAW_NAMES = {kind: name for name, kind in RAW.items()}
_SMALL = 64 * 64  # pixels, up to which JPEG saves little and blurs much
_QUALITIES = (85, 75, 60, 45, 30, 15)
_JPEG_HEADER = 700  # bytes


@dataclass(frozen=True, eq=False)
class EncodedPicture:
    """One view. `np.asarray` decodes it, to (h, w, C)."""

    data: bytes
    encoding: str  # jpeg or png, which are RGB, or one of RAW
    size: tuple[int, int] = (0, 0)  # the height and width of a raw one
    is_bgr: bool = False  # as the robot gave it

    def __array__(self, dtype: Any = None, copy: Any = None) -> Pixels:
        if self.encoding in RAW:
            kind, channels = RAW[self.encoding]
            pixels = np.frombuffer(self.data, kind).reshape(*self.size, channels).copy()
        else:
            with Image.open(io.BytesIO(self.data), formats=["JPEG", "PNG"]) as image:
                pixels = np.array(image)
        return pixels[..., ::-1] if self.is_bgr else pixels


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An observation's array: one picture, or a stack of them."""

    pictures: tuple[EncodedPicture, ...]
    dtype: str
    shape: tuple[int, ...]
    is_chw: bool

    def decode(self) -> Pixels:
        stack = np.stack([np.asarray(picture) for picture in self.pictures])
        stack = stack.transpose(0, 3, 1, 2) if self.is_chw else stack
        if np.dtype(self.dtype).kind == "f":
            stack = images.to_float(stack)
        return stack.reshape(self.shape).astype(self.dtype, copy=False)


class ImageEncoder:
    """For one episode. A camera's quality falls as far as its noise makes necessary."""

    def __init__(self, is_lossless: bool, is_bgr: bool) -> None:
        self._is_lossless = is_lossless
        self._is_bgr = is_bgr
        self._qualities: dict[str, int] = {}

    def encode(self, key: str, array: Pixels, exactly: bool = False) -> EncodedImage | None:
        """None for an array that no viewer's image type holds, such as a point cloud."""
        if not images.is_viewable(array):
            return None
        stack = images.unstacked(array)
        views = [images.to_hwc(view) for view in stack]
        height, width, channels = views[0].shape
        is_colour = channels == 3 and not MEASURED.search(key)
        is_bgr = self._is_bgr and is_colour and key != "render"
        if is_bgr:
            views = [view[..., ::-1] for view in views]

        encoding = self._compression(array, height * width, exactly) if is_colour else None
        encoding = encoding or _RAW_NAMES.get((array.dtype.str, channels))
        if encoding is None:
            return None
        pictures = tuple(
            EncodedPicture(self._to_bytes(key, view, encoding), encoding, (height, width), is_bgr)
            for view in views
        )
        return EncodedImage(pictures, array.dtype.str, array.shape, images.is_chw(stack[0]))

    def _compression(self, array: Pixels, pixels: int, exactly: bool) -> str | None:
        """For a colour picture: png or jpeg, or None to keep it raw."""
        exactly = exactly or self._is_lossless
        may_round = not exactly and array.dtype != bool and images.is_picture(array)
        if array.dtype != np.uint8 and not may_round:
            return None
        if pixels <= _SMALL:
            return "png"
        if self._is_lossless:
            return None  # PNG is too slow for every large picture
        return "png" if exactly else "jpeg"

    def _to_bytes(self, key: str, view: Pixels, encoding: str) -> bytes:
        if encoding == "png":
            return images.to_png(images.to_uint8(view))
        if encoding == "jpeg":
            return self._to_jpeg(key, images.to_uint8(view))
        return view.tobytes()

    def _to_jpeg(self, key: str, picture: Pixels) -> bytes:
        current = self._qualities.get(key, _QUALITIES[0])
        for quality in _QUALITIES[_QUALITIES.index(current) :]:
            data = images.to_jpeg(picture, quality, has_full_colour=True)
            if len(data) <= MOST_SHARE * picture.size + _JPEG_HEADER:
                break
        self._qualities[key] = quality
        return data


def decoded(observation: Mapping[str, Any]) -> dict[str, Any]:
    """With an array in place of each EncodedImage."""
    arrays = dict(observation)
    for key, value in observation.items():
        if isinstance(value, EncodedImage):
            arrays[key] = value.decode()
        elif isinstance(value, Mapping):
            arrays[key] = decoded(value)
    return arrays
