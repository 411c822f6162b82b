"""A camera's picture as a head sees it: small, and RGB."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smoothrl.perception import images
from smoothrl.perception.observation import views_of

Picture = NDArray[np.uint8]  # (h, w, 3)
Reduced = dict[str, Picture]  # one frame's, by camera

LONGEST_SIDE = 64  # pixels. Averaging keeps where a thing is to a fraction of one.
SHORTEST_SIDE = 8  # the encoder's convolutions leave two cells of this
_DARK_NOISE = 8  # grey levels, over which a sensor's noise ranges in the dark
_VIDEO_BLACK = 16  # grey levels, where a camera's video range is not stretched to 0


def cameras_in(observation: Mapping[str, Any]) -> dict[str, images.Pixels]:
    """Each view, or each of its planes where those may be frames."""
    cameras: dict[str, images.Pixels] = {}
    for name, view in views_of(observation).items():
        if images.may_be_frames(view):
            cameras |= {f"{name}.{i}": plane for i, plane in enumerate(view)}
        else:
            cameras[name] = view
    return cameras


def reduced_size(picture: images.Pixels) -> list[int]:
    """Height and width, by a whole factor: 480 x 640 gives 48 x 64, and 96 x 96 gives 48 x 48."""
    sides = images.to_hwc(picture).shape[:2]
    factor = math.ceil(max(sides) / LONGEST_SIDE)
    return [max(side // factor, SHORTEST_SIDE) for side in sides]


def reduced(picture: images.Pixels, size: Sequence[int], is_bgr: bool = False) -> Picture:
    """A new array, whatever the picture's layout and type."""
    if picture.dtype.kind == "f":
        picture = np.nan_to_num(picture).clip(0, 1)
    elif picture.dtype != np.uint8:
        picture = picture.clip(0, 255)
    height, width = size
    whole = Image.fromarray(images.to_rgb(picture))
    small = np.array(whole.resize((width, height), Image.Resampling.BOX, reducing_gap=1.0))
    return images.swap_red_and_blue(small) if is_bgr else small


def is_blank(picture: Picture) -> bool:
    """All of one colour, as from a camera that is covered, unplugged or still starting."""
    return bool((picture == picture[0, 0]).all())


def shows_nothing(view: images.Pixels) -> bool:
    """Whether a camera's own picture is blank, or black but for its noise."""
    picture = reduced(view, reduced_size(view))
    black = min(int(picture.min()), _VIDEO_BLACK)
    return is_blank(picture) or bool(picture.max() <= black + _DARK_NOISE)
