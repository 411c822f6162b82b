"""What a run's cameras saw as its first episodes began, for later starts to be compared with."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from smoothrl.core.errors import DiskFull, InputError
from smoothrl.core.protocols import Message
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.images import Pixels, could_be_colour, is_picture
from smoothrl.perception.observation import Observation, images_of
from smoothrl.perception.reduced_pictures import cameras_in, is_blank
from smoothrl.perception.viewpoints import change_of_view, glimpse
from smoothrl.robot.cameras import MOST_CAMERAS
from smoothrl.storage.files import read_tensors, write_tensors
from smoothrl.storage.schemas import VIEWS

_MOST_STARTS = 20  # that are kept: enough to show how a scene varies, in 60 kB a camera


class Views:
    """A run folder's start pictures. `declared` is what its robot says of itself."""

    def __init__(self, file: Path, declared: Message) -> None:
        self._file = file
        self._is_bgr = declared.get("color_order") == "bgr"
        self._kept: dict[str, Pixels] = {}
        if file.exists():
            try:
                self._kept, _ = read_tensors(file, VIEWS)
            except InputError as error:
                raise InputError(f"{error}; delete it, and check the cameras by eye") from None

    def change(self, seen: Observation, inputs: HeadInputs) -> str | None:
        """Names a camera that does not look from where it did."""
        return change_of_view(self._kept, self._glimpses(seen, inputs)) if self._kept else None

    def change_in(self, other: "Views") -> str | None:
        """The same, for another run's first start."""
        firsts = {camera: pictures[0] for camera, pictures in other._kept.items()}
        return change_of_view(self._kept, firsts)

    def add(self, seen: Observation, inputs: HeadInputs) -> None:
        """Keep an episode's first observation, unless there are enough."""
        if any(len(pictures) >= _MOST_STARTS for pictures in self._kept.values()):
            return
        glimpses = self._glimpses(seen, inputs)
        for camera, picture in glimpses.items():
            self._kept[camera] = np.array([*self._kept.get(camera, ()), picture])
        if glimpses:
            with suppress(DiskFull):  # which stops the next episode
                write_tensors(self._file, VIEWS, self._kept, {})

    def forget(self) -> None:
        """The file stays until a new picture replaces it."""
        self._kept = {}

    def _glimpses(self, seen: Observation, inputs: HeadInputs) -> dict[str, Pixels]:
        """Of the base's cameras too. A mask or a map that the head ignores is no camera."""
        pictures = {
            key: value
            for key, value in images_of(seen).items()
            if is_picture(value) and (could_be_colour(value) or key in (inputs.cameras or ()))
        }
        views = list(cameras_in(pictures).items())[:MOST_CAMERAS]
        glimpses = {camera: glimpse(view, self._is_bgr) for camera, view in views}
        return {camera: picture for camera, picture in glimpses.items() if not is_blank(picture)}
