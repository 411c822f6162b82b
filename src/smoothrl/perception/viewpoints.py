"""Whether a camera still looks from where it did, under other light and at another scene.

Pictures are compared by their edges, which light changes little. A camera's usual view is the
median of its earlier pictures' edges, which leaves out whatever moves between episodes. How far
those pictures stray from it sets the limits, so a camera on a wrist is allowed more.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from smoothrl.core.protocols import Array
from smoothrl.perception.images import Pixels
from smoothrl.perception.reduced_pictures import reduced

SIZE = (48, 64)  # pixels, whatever the camera's resolution

_LEAST_PICTURES = 3  # with fewer, nothing tells the scene's own variation
_ENOUGH_PICTURES = 10  # for the least like of them to stand for the scenes to come
_DARK = 16  # grey levels added before the logarithm, which would magnify the noise of dark parts
_FAINT = 0.02  # the relative step of brightness, per pixel, below which an edge counts for less
_FARTHEST = 16  # pixels of shift that are searched
_STEADY = 0.4  # the typical likeness below which a camera has no usual view
_PLAIN = 0.6  # the lowest likeness above which a few pictures show a background, and no objects
_FOUND = 0.6  # of the typical likeness, which a view keeps under other light
_CLEARLY = 1.5  # times the likeness in its own place, which a view must have in another
_LOST = 0.35  # of the lowest earlier likeness, which no change of light comes down to
_LEAST_SHIFT = 2  # pixels, since one may be rounding
_REGAINED = 0.5  # of the typical likeness, which a moved view has once the move is undone
_BY_SHIFT = 1.1  # times its likeness as it lies; a shift along a table's edge costs little
_BY_TURN = 1.25  # times its likeness under any shift, which luck among so many trials stays below
_TURNS_DEG = (-30, -22, -15, -8, 8, 15, 22, 30)  # that are tried; edges match within 4 degrees
_ZOOMS = (0.75, 0.87, 1.15, 1.33)  # that are tried, for a camera that is nearer or farther


def glimpse(view: Pixels, is_bgr: bool) -> Pixels:
    """(48, 64) uint8: all that is kept of a picture."""
    return np.asarray(reduced(view, SIZE, is_bgr).mean(axis=2).round(), np.uint8)


def change_of_view(earlier: Mapping[str, Pixels], now: Mapping[str, Pixels]) -> str | None:
    """By camera, `earlier` has glimpses (N, 48, 64), and `now` one. Names the first change."""
    edges = {camera: _edges(picture) for camera, picture in now.items()}
    for camera, pictures in earlier.items():
        if camera not in edges or len(pictures) < _LEAST_PICTURES:
            continue
        if change := _change(camera, _UsualView.of(pictures), now[camera], edges):
            return change
    return None


def recognised(earlier: Pixels, now: Mapping[str, Pixels]) -> str | None:
    """Which of the glimpses `now` clearly has the view of the `earlier` ones (N, 48, 64)."""
    if len(earlier) < _LEAST_PICTURES or not now:
        return None
    usual = _UsualView.of(earlier)
    likeness = {name: _match(usual.edges, _edges(picture)).best for name, picture in now.items()}
    best = max(likeness, key=likeness.__getitem__)
    rival = max((value for name, value in likeness.items() if name != best), default=0)
    is_clear = likeness[best] > max(_FOUND * usual.typical, _CLEARLY * rival)
    return best if usual.typical >= _STEADY and is_clear else None


def _change(
    camera: str, usual: "_UsualView", picture: Pixels, edges: Mapping[str, Array]
) -> str | None:
    """A view that is found elsewhere is firmer evidence than one that is merely gone."""
    if usual.typical < _STEADY:
        return None
    match = _match(usual.edges, edges[camera])
    found = max(_FOUND * usual.typical, _CLEARLY * match.likeness)  # a likeness that counts as that
    for other in edges:
        if _match(usual.edges, edges[other]).likeness > found:
            return f"the view of '{camera}', which '{other}' shows now: they have traded places"
    if usual.count < _ENOUGH_PICTURES and usual.lowest < _PLAIN:
        return None
    regained = _REGAINED * usual.typical
    is_far = match.shift >= max(_LEAST_SHIFT, usual.farthest + 1)
    if is_far and match.best > max(regained, _BY_SHIFT * match.likeness):
        share = match.shift / SIZE[1]
        return f"another view from '{camera}', which has moved by {share:.0%} of its width"
    if how := _turn_or_zoom(usual, picture, max(regained, _BY_TURN * match.best)):
        return f"another view from '{camera}', which {how}"
    is_reliable = usual.count >= _ENOUGH_PICTURES and usual.lowest > _STEADY
    if is_reliable and match.likeness < _LOST * usual.lowest:
        return f"another view from '{camera}', which has been moved or shows another place"
    return None


def _turn_or_zoom(usual: "_UsualView", picture: Pixels, enough: float) -> str | None:
    """Says which, if undoing it gives the picture a likeness of `enough`."""
    if usual.typical < _PLAIN:  # among objects with no background, some turn always fits
        return None
    turned = [_warped(picture, turn_deg, 1) for turn_deg in _TURNS_DEG]
    zoomed = [_warped(picture, 0, zoom) for zoom in _ZOOMS]
    for undone, how in ((turned, "has turned"), (zoomed, "has come nearer, or gone farther off")):
        if any(_match(usual.edges, _edges(each)).best > enough for each in undone):
            return how
    return None


@dataclass(frozen=True)
class _Match:
    """How like two pictures' edges are, as a correlation."""

    likeness: float  # as they lie
    best: float  # under the best shift
    shift: float  # in pixels


@dataclass(frozen=True)
class _UsualView:
    """A camera's edges, and how each earlier picture compares with the others."""

    edges: Array
    count: int
    typical: float  # likeness
    lowest: float
    farthest: float  # shift

    @classmethod
    def of(cls, pictures: Pixels) -> "_UsualView":
        edges = np.array([_edges(picture) for picture in pictures])
        matches = [
            _match(np.median(np.delete(edges, i, axis=0), axis=0), own)
            for i, own in enumerate(edges)
        ]
        return cls(
            edges=np.median(edges, axis=0),
            count=len(matches),
            typical=float(np.median([match.likeness for match in matches])),
            lowest=min(match.likeness for match in matches),
            farthest=max(match.shift for match in matches),
        )


def _warped(picture: Pixels, turn_deg: float, zoom: float) -> Array:
    """Turned and zoomed about its centre. Its border is repeated, which adds no edge."""
    size = np.array(picture.shape)[:, None, None]
    centre = (size - 1) / 2
    cos = np.cos(np.radians(turn_deg)) / zoom
    sin = np.sin(np.radians(turn_deg)) / zoom
    down, across = np.indices(picture.shape) - centre
    source = np.array([cos * down + sin * across, cos * across - sin * down]) + centre
    source = source.clip(0, size - 1)
    row, column = np.minimum(source.astype(int), size - 2)
    lower = source[0] - row
    right = source[1] - column
    top = picture[row, column] * (1 - right) + picture[row, column + 1] * right
    bottom = picture[row + 1, column] * (1 - right) + picture[row + 1, column + 1] * right
    return np.asarray(top * (1 - lower) + bottom * lower, np.float32)


def _edges(picture: Pixels | Array) -> Array:
    """(2, h, w): the direction of each edge. All that are clear count alike."""
    smooth = sliding_window_view(picture, (2, 2)).mean(axis=(2, 3))
    slopes = np.array(np.gradient(np.log(smooth + _DARK)))
    slopes -= np.median(slopes, axis=(1, 2), keepdims=True)  # light that falls off to one side
    strength = np.hypot(*slopes)
    return np.asarray(slopes * strength / (strength**2 + _FAINT**2), np.float32)


def _match(usual: Array, edges: Array) -> _Match:
    padded = [side + _FARTHEST for side in usual.shape[1:]]
    spectrum = np.fft.rfft2(edges, padded, (1, 2)) * np.fft.rfft2(usual, padded, (1, 2)).conj()
    products = np.fft.irfft2(spectrum.sum(axis=0), padded, (0, 1))
    shifts = np.arange(-_FARTHEST, _FARTHEST + 1)
    scale = max(float(np.linalg.norm(usual) * np.linalg.norm(edges)), 1.0)
    scores = products[np.ix_(shifts, shifts)] / scale
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return _Match(
        likeness=float(scores[_FARTHEST, _FARTHEST]),
        best=float(scores.max()),
        shift=float(np.hypot(shifts[row], shifts[column])),
    )
