"""Pictures of what a head saw, with where its encoder looks drawn over them."""

import base64
import contextlib
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from smoothrl.core.errors import InputError
from smoothrl.perception import images
from smoothrl.perception.encoder import Encoder, encoder_in
from smoothrl.perception.reduced_pictures import Picture
from smoothrl.records.episode import Episode
from smoothrl.storage.run_folder import RunFolder

_SIDE = 320  # pixels, at least, of a drawn picture's longer side
_GLOW = np.array([255, 214, 0])  # a yellow that few scenes have
_FOCUSED = 0.15  # the share of a keypoint's attention that one cell must have for it to be drawn
_MOMENTS = 5  # of an episode, in the report


@dataclass(frozen=True)
class Moment:
    """One frame's picture, for the report to embed."""

    frame: int
    address: str  # a data URL


def encoder_of(run: RunFolder, version: int) -> Encoder | None:
    """That version's, or if it has none, the current one's."""
    with contextlib.suppress(InputError):
        registry = run.registry()
        for head in filter(None, map(registry.load, (version, registry.current))):
            if encoder := encoder_in(head.tensors):
                return encoder
    return None


def drawn(picture: Picture, camera: str, encoder: Encoder | None) -> bytes:
    """A JPEG of the head's own pixels, with a ring for each keypoint that is on one place."""
    factor = math.ceil(_SIDE / max(picture.shape[:2]))
    large = Image.fromarray(picture.repeat(factor, axis=0).repeat(factor, axis=1))
    if encoder and camera in encoder.cameras:
        focus = encoder.attention(camera, picture).max(axis=(0, 1))
        points = (encoder.keypoints(camera, picture) + 1) / 2 * large.size
        pen = ImageDraw.Draw(large)
        for x, y in points[focus >= _FOCUSED]:
            pen.ellipse((x - 9, y - 9, x + 9, y + 9), outline="black", width=5)
            pen.ellipse((x - 8, y - 8, x + 8, y + 8), outline=tuple(_GLOW), width=3)
    return images.to_jpeg(np.asarray(large), 85)


def moments(episode: Episode, encoder: Encoder) -> dict[str, list[Moment]]:
    """For each camera that the encoder reads, a few frames from the episode's start to its end."""
    frames = [frame for frame in episode.frames if frame.reduced]
    if not frames:
        return {}
    chosen = [frames[i] for i in np.unique(np.linspace(0, len(frames) - 1, _MOMENTS).astype(int))]
    return {
        camera: [Moment(f.seq, _address(drawn(f.reduced[camera], camera, encoder))) for f in chosen]
        for camera in encoder.cameras
    }


def _address(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
