"""How an episode ended, in numbers that need no training: where each colour is, and the state."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from smoothrl.core.protocols import Array
from smoothrl.perception.reduced_pictures import Picture

Appearance = list[Array]  # in groups, of which each is measured in one unit

SIZE = (48, 48)  # pixels, to which every camera is reduced

_HUES = 12  # around the colour wheel, so that red and orange are told apart
_HUE_SHARPNESS = 8  # the power of a cosine, which halves it 24 degrees from a hue
_GREYISH = 0.15  # of log colour, up to which a pixel's hue is only noise
_MIDDLING = 0.3  # of log brightness, within which a pixel is neither light nor dark
_BLACK_LEVEL = 16  # grey levels, added so that noise in the dark is not magnified
_LEAST_MASS = 0.5  # in pixels of full colour, so that a colour that is absent lies in the middle
_MASS_SCALE = 0.25  # so that a colour's log mass varies about as much as its place
_CELLS = 8  # a side of the grid, each about as wide as a gripper

_ANGLES = 2 * np.pi * (np.arange(_HUES)[:, None] / _HUES - np.arange(3) / 3)
_WHEEL = np.cos(_ANGLES) / np.sqrt(1.5)  # (hues, 3), each of length 1


def appearance_of(pictures: Sequence[Picture], state: Array) -> Appearance:
    """`pictures` have SIZE."""
    groups = [state] if state.size else []
    for picture in pictures:
        # Against the median, the light's strength and tint drop out.
        colours = np.log(picture.astype(np.float32) + _BLACK_LEVEL)
        colours -= np.median(colours, axis=(0, 1))
        maps = _colour_maps(colours)
        groups.append(_places(maps))
        groups.append(np.sqrt(_cells(maps)))
    return [np.nan_to_num(group.ravel(), posinf=0, neginf=0).astype(np.float32) for group in groups]


def _colour_maps(colours: Array) -> Array:
    """(h, w, hues + 2): how much each pixel has of each hue, of light and of dark."""
    brightness = colours.mean(axis=2, keepdims=True)
    chroma = colours - brightness
    strength = np.linalg.norm(chroma, axis=2, keepdims=True)
    likeness = (chroma @ _WHEEL.T / (strength + 1e-6)).clip(min=0) ** _HUE_SHARPNESS
    maps = [likeness * (strength - _GREYISH), brightness - _MIDDLING, -brightness - _MIDDLING]
    return np.asarray(np.concatenate(maps, axis=2).clip(min=0))


def _places(maps: Array) -> Array:
    """Each colour's centre and mass. A small object counts here as much as a large one."""
    weights = np.square(maps)
    height, width, _ = maps.shape
    mass = weights.sum(axis=(0, 1)) + _LEAST_MASS
    x = np.linspace(-1, 1, width) @ weights.sum(axis=0) / mass
    y = np.linspace(-1, 1, height) @ weights.sum(axis=1) / mass
    return np.concatenate([x, y, _MASS_SCALE * np.log(mass)])


def _cells(maps: Array) -> Array:
    """Means over a grid of cells that overlap, so that a small shift is a small change."""
    planes = [Image.fromarray(plane) for plane in maps.astype(np.float32).transpose(2, 0, 1)]
    return np.array([plane.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR) for plane in planes])
