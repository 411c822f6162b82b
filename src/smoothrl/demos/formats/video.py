"""Frames from a video that holds one episode, or several one after another."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.demos.dataset import library, reading, refusal
from smoothrl.demos.records import Decoder, Shape
from smoothrl.perception.images import Pixels

_SEEK_BEYOND = 30  # frames; across a shorter gap it is quicker to keep decoding
_EARLY_END_SEC = 0.5  # by which a camera that records by itself may stop before its episode


def picture_shape(file: Path) -> Shape:
    with _opened(file) as (_, stream):
        return (stream.height, stream.width, 3)


def of_episode(file: Path, length: int, rate: float) -> Decoder:
    """From a camera that recorded by itself, at its own rate. Its last picture may be repeated."""
    with _opened(file) as (_, stream):
        last_sec = float((stream.frames - 1) / stream.average_rate)
    if last_sec < (length - 1) / rate - _EARLY_END_SEC:
        raise _no_frame(file, (length - 1) / rate)
    last = math.floor(last_sec * rate + 1e-6)

    def decoded(frames: Sequence[int]) -> Iterator[Pixels]:
        counts = Counter(min(frame, last) for frame in frames)
        pictures = read_frames(file, 0.0, rate, list(counts))
        for picture, count in zip(pictures, counts.values(), strict=True):
            yield from repeat(picture, count)

    return decoded


def check_reaches(file: Path, time: float, rate: float) -> None:
    """Without decoding. A truncated video may still have a header that gives its full length."""
    with _opened(file) as (container, stream):
        container.seek(int(time / stream.time_base), stream=stream)
        packets = (p for p in container.demux(stream) if p.pts is not None and not p.is_corrupt)
        if not any(packet.pts * stream.time_base > time - 0.5 / rate for packet in packets):
            raise _no_frame(file, time)


def read_frames(file: Path, start: float, rate: float, frames: Sequence[int]) -> Iterator[Pixels]:
    """As (h, w, 3) RGB. `start` is the time of the episode's first frame."""
    with _opened(file) as (container, stream):
        previous = None
        tolerance = 0.5 / rate
        # A video that is faster than its episode has several pictures within the tolerance.
        early = 0.5 / max(rate, float(stream.average_rate or rate))
        for frame in frames:
            time = start + frame / rate
            if previous is None or frame - previous > _SEEK_BEYOND:
                container.seek(int((time + early / 2) / stream.time_base), stream=stream)
                decoded = container.decode(stream)
            picture = next((each for each in decoded if each.time > time - early - 1e-9), None)
            if picture is None or picture.time > time + tolerance:
                raise _no_frame(file, time)
            previous = frame
            yield picture.to_ndarray(format="rgb24")


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, Any]]:
    av = library("av", file)
    # FFmpeg would otherwise also take a playlist, which can name any file or address.
    with reading(file), av.open(str(file), format="mp4") as container:
        yield container, container.streams.video[0]


def _no_frame(file: Path, time: float) -> InputError:
    return refusal(
        file,
        f"it has no frame at {time:.3f} s, where its episode has one, so it is truncated or "
        "damaged; copy or write it again",
    )
