"""Where each key of an observation goes in a LeRobot dataset, and what of it is lost there."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.perception import images
from smoothrl.perception.encoded_images import MEASURED, EncodedPicture
from smoothrl.perception.head_inputs import HeadInputs, is_stacked
from smoothrl.perception.observation import Observation, as_numbers, flatten, is_image, views_of

# A video, 8-bit RGB in each row, or one channel of exact values in each row.
Form = Literal["video", "rgb", "values"]

_CAMERA = "observation.images."


@dataclass(frozen=True)
class Camera:
    """One view, as a feature of the dataset."""

    view: str  # its key in `views_of`
    name: str
    form: Form
    shape: tuple[int, int, int]  # height, width and channels, as stored
    depth_unit: str | None = None  # as LeRobot infers it: floats are metres, and integers mm


class Layout:
    """Chosen from a dataset's first observation. `losses` has a sentence for each kind of loss."""

    def __init__(self, first: Observation, reads: HeadInputs, as_video: bool) -> None:
        self.cameras: list[Camera] = []
        self.state_sizes: dict[str, int] = {}  # by key, in order
        self._as_video = as_video
        self._lost: dict[str, list[str]] = {}  # the keys, by what becomes of them
        views: Observation = {}
        for key, value in flatten(first).items():
            numbers = as_numbers(value)
            if numbers is not None and _is_state(numbers, reads.ignores(key)):
                self.state_sizes[key] = numbers.size
            elif own := views_of({key: value}):
                views |= own
            elif key != "prompt":
                self._lose(key, "left out, as neither state nor picture")
        for view, name in _names(views).items():
            self._add_camera(view, name, views[view])

    @property
    def losses(self) -> list[str]:
        return [f"{', '.join(map(repr, keys))}: {loss}" for loss, keys in self._lost.items()]

    def state(self, observation: Observation) -> Array:
        flat = flatten(observation)
        parts = [np.zeros(0, np.float32)]
        for key, size in self.state_sizes.items():
            if key not in flat or np.size(flat[key]) != size:
                raise InputError(f"'{key}' does not keep its size; export one --set at a time")
            parts.append(np.ravel(flat[key]))
        return np.concatenate(parts, dtype=np.float32)

    def _add_camera(self, view: str, name: str, stored: Any) -> None:
        picture = images.to_hwc(np.asarray(stored))
        height, width, channels = picture.shape
        if channels == 1 and picture.dtype != np.uint8:
            self.cameras.append(Camera(view, name, "values", picture.shape, _unit(view, picture)))
            return
        is_measured = bool(MEASURED.search(view))
        if picture.dtype != np.uint8 and (is_measured or not images.is_picture(picture)):
            self._lose(view, "left out, as neither state nor picture")
            return

        is_filmed = self._as_video and channels > 1 and not is_measured
        self.cameras.append(Camera(view, name, "video" if is_filmed else "rgb", (height, width, 3)))
        if isinstance(stored, EncodedPicture) and stored.encoding == "jpeg":
            self._lose(view, "recorded as JPEG, since logging.lossless_images was off")
        if is_filmed:
            self._lose(view, "compressed as H.264, which --images avoids")
        if picture.dtype.kind == "f":
            self._lose(view, "rounded to 8 bits")
        if channels == 4:
            self._lose(view, "without the fourth channel")

    def _lose(self, key: str, loss: str) -> None:
        self._lost.setdefault(loss, []).append(key)


def _is_state(numbers: Array, is_ignored: bool) -> bool:
    """A list of points that the head does not read may vary in length."""
    if is_ignored and numbers.ndim > 1:
        return False
    return is_stacked(numbers) or not is_image(numbers)


def _unit(view: str, picture: images.Pixels) -> str | None:
    """None for what is no depth map, such as a mask, or a grey picture of floats."""
    is_depth = "depth" in view.lower() or not (MEASURED.search(view) or images.is_picture(picture))
    if not is_depth:
        return None
    return "m" if picture.dtype.kind == "f" else "mm"


def _names(views: Iterable[str]) -> dict[str, str]:
    """By what follows `images.` in a key, or by all of it where two would then be alike."""
    dotted = {view: re.sub(r"[/\\]", ".", view) for view in views}
    short = {view: key.rpartition("images.")[2] for view, key in dotted.items()}
    uses = Counter(short.values())
    names = {view: short[view] if uses[short[view]] == 1 else dotted[view] for view in dotted}
    return {view: _CAMERA + name for view, name in names.items()}
