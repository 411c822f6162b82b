"""Episodes side by side as a GIF or a video: the camera, the actions, and who was in control."""

import contextlib
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.perception import images
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.storage.files import writing

SUFFIXES = (".gif", ".mp4")
MAX_GIF_FRAMES = 1500  # a GIF is put together in memory

# The layout of one episode's panel, in pixels. Heights go from the top down.
_WIDTH = 480
_MARGIN = 8
_CAPTION = 30
_TALLEST_PICTURE = 360
_BAR = 8  # which shows who was in control
_PLOT = 34  # of each action dimension
_LEGEND = 24

_MOST_PLOTS = 6  # action dimensions; more would dwarf the picture
_MOST_FPS = 30  # more would add size, and nothing to see
_END_SEC = 1.2  # that a GIF rests on its last frame, for the outcome to be read
_INK = "#1c2430"
_WHO = {
    "policy": "#2b72d9",
    "reserve": "#e5b32e",
    "hold": "#d6453d",
    "human": "#8e5bd0",
    "fallback": "#1a9e96",
}
_LINES = {"reference": ("#8b95a5", 1), "proposed": ("#efb77c", 3), "executed": ("#2b72d9", 1)}


@dataclass(frozen=True)
class Undecoded:
    """An 8-bit picture that is decoded as it is drawn, since a whole film takes gigabytes."""

    picture: Any
    is_bgr: bool

    def __array__(self, dtype: Any = None, copy: Any = None) -> images.Pixels:
        return images.viewable(np.asarray(self.picture), self.is_bgr)


Film = Sequence[tuple[int, images.Pixels | Undecoded]]  # each picture with its frame


@dataclass(frozen=True)
class Clip:
    """An episode to show, with the pictures of one camera."""

    title: str
    episode: Episode
    pictures: Film  # there may be none


def frames_per_picture(control_hz: float) -> int:
    """One frame in so many is shown."""
    return max(1, round(control_hz / _MOST_FPS))


def write_video(clips: Sequence[Clip], control_hz: float, speed: float, out: Path) -> int:
    """Returns the number of its frames."""
    panels = [_Panel(clip) for clip in clips]
    step = frames_per_picture(control_hz * speed)
    fps = control_hz * speed / step
    length = max(len(clip.episode.frames) for clip in clips)
    moments = [*range(0, length, step), length]
    if out.suffix == ".gif" and len(moments) > MAX_GIF_FRAMES:
        raise InputError(f"{len(moments)} frames are too many for a GIF; name a .mp4 in --out")

    def film() -> Iterator[Image.Image]:
        height = max(panel.height for panel in panels)
        for moment in moments:
            whole = Image.new("RGB", (_WIDTH * len(panels), height + height % 2), "white")
            for i, panel in enumerate(panels):
                whole.paste(panel.at(moment), (i * _WIDTH, 0))
            yield whole

    partial = out.with_name(f".{os.getpid()}.{out.name}")
    try:
        with writing(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            if out.suffix == ".gif":
                _write_gif(film(), fps, partial)
            else:
                write_mp4(map(np.asarray, film()), fps, partial)
            partial.replace(out)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return len(moments)


class _Panel:
    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self._font = ImageFont.load_default(15)
        frames = clip.episode.frames
        self._returns = list(accumulate(frame.reward for frame in frames))
        shape = images.to_hwc(np.asarray(clip.pictures[0][1])).shape if clip.pictures else (0, 1)
        self._picture_height = min(
            _TALLEST_PICTURE, round((_WIDTH - _MARGIN) * shape[0] / shape[1])
        )
        self._top = _CAPTION + self._picture_height + 4
        size = min(len(frames[0].executed), _MOST_PLOTS)
        self.height = self._top + _BAR + size * _PLOT + _LEGEND
        self._back = Image.new("RGB", (_WIDTH, self.height), "white")
        self._draw_plots(size)

    def _draw_plots(self, size: int) -> None:
        """What is the same at every moment: who was in control, the actions, and their legend."""
        frames = self._clip.episode.frames
        pen = ImageDraw.Draw(self._back)
        xs = [self._x(frame.seq) for frame in frames]
        for frame, x in zip(frames, xs, strict=True):
            box = (x, self._top, self._x(frame.seq + 1), self._top + _BAR - 2)
            pen.rectangle(box, _WHO[frame.controller])
        for i in range(size):
            values = np.array([[getattr(f, kind)[i] for f in frames] for kind in _LINES], float)
            shares = (values - values.min()) / (np.ptp(values) or 1)
            for (colour, width), share in zip(_LINES.values(), shares, strict=True):
                ys = self._top + _BAR + (i + 1) * _PLOT - 2 - share * (_PLOT - 6)
                pen.line(list(zip(xs, ys.tolist(), strict=True)), colour, width)
        for i, (kind, (colour, _)) in enumerate(_LINES.items()):
            pen.text((_MARGIN + 80 * i, self.height - 19), kind, colour, ImageFont.load_default(13))

    def at(self, moment: int) -> Image.Image:
        panel = self._back.copy()
        if self._clip.pictures:
            picture = self._picture_at(moment)
            panel.paste(picture, ((_WIDTH - picture.width) // 2, _CAPTION))
        pen = ImageDraw.Draw(panel)
        if moment < len(self._clip.episode.frames):
            pen.line([(self._x(moment), self._top), (self._x(moment), self.height - 22)], _INK)
        caption, colour = self._caption_at(moment)
        pen.text((_MARGIN, _CAPTION / 2), self._clip.title, _INK, self._font, "lm")
        pen.text((_WIDTH - _MARGIN, _CAPTION / 2), caption, colour, self._font, "rm")
        return panel

    def _picture_at(self, moment: int) -> Image.Image:
        """The newest by then, or else the first, fitted to the panel."""
        earlier = bisect_right(self._clip.pictures, moment, key=lambda seen: seen[0])
        _, newest = self._clip.pictures[max(0, earlier - 1)]
        picture = images.viewable(np.asarray(newest))
        width = round(self._picture_height * picture.shape[1] / picture.shape[0])
        width = max(1, min(_WIDTH - _MARGIN, width))
        return Image.fromarray(images.resize(picture, (max(1, self._picture_height), width)))

    def _caption_at(self, moment: int) -> tuple[str, str]:
        """Its text and its colour."""
        episode = self._clip.episode
        paid = f"return {self._returns[min(moment, len(self._returns) - 1)]:.3g}"
        if moment < len(episode.frames):
            return f"{episode.frames[moment].controller}, {paid}", _INK
        if episode.ending not in TRIAL_ENDINGS:
            return episode.ending.replace("_", " "), _INK
        if episode.success is None:
            return paid, _INK
        return ("success", "#1d8649") if episode.success else ("failure", "#c9302c")

    def _x(self, frame: int) -> float:
        return _MARGIN + (_WIDTH - 2 * _MARGIN) * frame / len(self._clip.episode.frames)


def _write_gif(frames: Iterable[Image.Image], fps: float, path: Path) -> None:
    """One palette for all, so that what stands still is stored once."""
    film = list(frames)
    ends = Image.fromarray(np.vstack([np.asarray(film[i]) for i in (0, len(film) // 2, -1)]))
    palette = ends.quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in film)
    durations = [max(20, round(100 / fps) * 10)] * len(rest) + [round(1000 * _END_SEC)]
    first.save(path, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)


def write_mp4(
    frames: Iterable[images.Pixels],
    fps: float,
    path: Path,
    pixel_format: str = "yuv420p",
    options: dict[str, str] | None = None,
) -> None:
    """As H.264. The default pixel format is the one that every player shows."""
    av = optional("av", "a video", "av")
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1000), options or {})
        for i, frame in enumerate(frames):
            if i == 0:
                stream.height, stream.width = frame.shape[:2]
                stream.pix_fmt = pixel_format
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
