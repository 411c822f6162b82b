"""The newest reduced picture of each camera, and the rule for one that is late or missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from smoothrl.perception.images import Pixels
from smoothrl.perception.observation import Observation
from smoothrl.perception.reduced_pictures import Reduced, cameras_in, is_blank, reduced

LONGEST_WAIT_SEC = 0.5  # for which a camera's last picture stands in for a new one
CAMERA_SEC = 0.002  # allowed for reducing and encoding one picture, on the wall clock


@dataclass(frozen=True)
class Sight:
    """What the cameras give a head at one frame."""

    pictures: Reduced  # a picture that is not new is the same object as at the last frame
    age: int  # in frames, of the oldest of them
    missing: frozenset[str]  # the cameras whose last picture is too old to act on


class Cameras:
    """A picture is late if it is blank, or if a real camera repeats its last one exactly.

    The last good picture then stands in, until the camera counts as missing.
    """

    def __init__(
        self,
        sizes: Mapping[str, Sequence[int]],
        control_hz: float,
        *,
        is_bgr: bool,
        is_simulated: bool,
        has_deadline: bool,
    ) -> None:
        self._sizes = sizes
        self._is_bgr = is_bgr
        self._is_simulated = is_simulated  # a scene at rest then renders the same picture again
        self._oldest = max(1, round(LONGEST_WAIT_SEC * control_hz))
        # A fast loop gives pictures half of its period. The other cameras wait for the next frame.
        fitting = max(1, int(0.5 / control_hz / CAMERA_SEC))
        self.per_frame = min(len(sizes), fitting) if has_deadline else len(sizes)
        self._originals: dict[str, Pixels] = {}  # kept between episodes, as a camera stays frozen
        self.reset()

    def reset(self) -> None:
        """No picture of one episode stands in during the next."""
        self._pictures: Reduced = {}
        self._ages = dict.fromkeys(self._sizes, self._oldest)

    def look(self, observation: Observation) -> Sight:
        """Call this once a frame."""
        views = cameras_in(observation)
        allowed = self.per_frame if self._pictures else len(self._sizes)
        for camera in sorted(self._sizes, key=self._ages.__getitem__, reverse=True):
            self._ages[camera] += 1
            if allowed and not self._is_repeated(camera, views[camera]):
                allowed -= 1
                self._take(camera, views[camera])
            elif camera not in self._pictures:
                self._pictures[camera] = reduced(views[camera], self._sizes[camera], self._is_bgr)
        missing = frozenset(camera for camera, age in self._ages.items() if age > self._oldest)
        return Sight(dict(self._pictures), max(self._ages.values()), missing)

    def _is_repeated(self, camera: str, view: Pixels) -> bool:
        return camera in self._originals and np.array_equal(view, self._originals[camera])

    def _take(self, camera: str, view: Pixels) -> None:
        if not self._is_simulated:
            self._originals[camera] = view.copy()  # the robot may write over its array
        picture = reduced(view, self._sizes[camera], self._is_bgr)
        if is_blank(picture):
            self._pictures.setdefault(camera, picture)
        else:
            self._pictures[camera] = picture
            self._ages[camera] = 0
