"""Frames from a video that holds several episodes, one after another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError
from smoothrl.demos.dataset import library, reading, refusal
from smoothrl.perception.images import Pixels

_SEEK_BEYOND = 30  # frames; across a shorter gap it is quicker to keep decoding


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
        for frame in frames:
            time = start + frame / rate
            tolerance = 0.5 / rate
            if previous is None or frame - previous > _SEEK_BEYOND:
                container.seek(int((time + tolerance / 2) / stream.time_base), stream=stream)
                decoded = container.decode(stream)
            picture = next((each for each in decoded if each.time > time - tolerance), None)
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
        f"it has no frame at {time:.3f} s, where meta/episodes has one, so it is truncated or "
        "damaged; copy or write it again",
    )
