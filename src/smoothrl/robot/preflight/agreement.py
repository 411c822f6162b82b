"""Whether a real robot, its base and its demonstrations agree in their numbers and pictures.

Reading the demonstrations has matched their rate, names and sizes with the robot's, and the base's
first answer its own. These are the differences that neither side declares.
"""

from collections.abc import Sequence

import numpy as np

from smoothrl import demos
from smoothrl.config.schema import Config
from smoothrl.core.protocols import Array
from smoothrl.perception.images import Pixels, is_picture
from smoothrl.perception.observation import Observation, images_of
from smoothrl.perception.reduced_pictures import cameras_in
from smoothrl.perception.viewpoints import change_of_view, glimpse, recognised
from smoothrl.records.actions import TURN
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.clients import Call

_MOST_STARTS = 20  # demonstrations whose first pictures are decoded: enough for a usual view
_OTHER_UNITS = 20.0  # a ratio of sizes; degrees are 57 times radians
_SAME_RANGE = 0.1  # of a joint's range, by which its ends may differ between two datasets
_CLEARLY = 4.0  # times as far as another joint's range, which its own must be to count as wrong


class Agreement:
    """The demonstrations `shown` are in the robot's own keys and order."""

    def __init__(
        self, config: Config, shown: Sequence[demos.Demonstration], probe: Call, spec: HeadSpec
    ) -> None:
        self._paths = config.train.demos
        self._has_columns = any(recipe.columns for recipe in config.model.flat_inputs.values())
        self._shown = shown
        self._probe = probe
        self._spec = spec
        self._robot = demos.robot_of(spec)
        self._starts = self._first_glimpses()
        self._now = self._glimpses(probe.observation)

    def difference(self) -> str | None:
        """The first one, with what to do about it."""
        return self._in_radians() or self._in_base() or self._in_cameras() or self._in_views()

    def doubt(self) -> str | None:
        """At rest, a camera on the arm may well show another place, so this refuses nothing."""
        change = change_of_view(self._starts, self._now)
        return f"the demonstrations were recorded with {change}" if change else None

    def _in_radians(self) -> str | None:
        declared = self._spec.declared
        names = declared.get("state_names", [])
        joints = declared.get("calibration", {})
        states = self._states(len(names))
        columns = [i for i, name in enumerate(names) if name in joints]
        columns = [i for i in columns if joints[names[i]]["unit"] != "0 to 100"]
        if states is None or not columns:
            return None
        largest = np.abs(states[:, columns]).max()
        if largest > TURN:
            return None
        unit = joints[names[columns[0]]]["unit"]
        return (
            f"no joint of the demonstrations goes beyond {largest:.2g}, as if in radians, and the "
            f"robot's are in the unit '{unit}'; use demonstrations that this robot recorded"
        )

    def _in_base(self) -> str | None:
        """A checkpoint names no joint, but keeps the range of each in its training data."""
        about = self._probe.about
        low = np.array(about.declared.get("state_low", ()))
        high = np.array(about.declared.get("state_high", ()))
        states = self._states(len(low))
        if states is None or len(low) != len(high):
            return None
        parts = self._spec.reads.state_parts(self._probe.observation).values()
        is_converted = not any(np.array_equal(about.state, part) for part in parts)
        if is_converted or self._has_columns or about.declared.get("state_names"):
            return None
        theirs = np.stack([low, high])
        ours = np.stack([states.min(axis=0), states.max(axis=0)])
        sizes = sorted([np.median(np.abs(ends).max(axis=0)) for ends in (theirs, ours)])
        if sizes[1] > _OTHER_UNITS * sizes[0] > 0:
            return (
                f"the base was trained on states up to {np.abs(theirs).max():.3g}, and the "
                f"demonstrations' go up to {np.abs(ours).max():.3g}, so their units differ; use a "
                "checkpoint that was trained on them, or convert in model.inputs and model.actions"
            )
        order = _order_of(theirs, ours)
        if order is None:
            return None
        names = self._spec.declared.get("state_names") or [f"state {i}" for i in range(len(low))]
        trained = ", ".join(names[i] for i in order)
        inverse = ",".join(map(str, np.argsort(order)))
        return (
            f"the base was trained with its joints in the order {trained}, as their ranges show, "
            f"and the robot's are {', '.join(names)}; in model.inputs give its state "
            f"'columns: {order}', and set model.actions.columns=[{inverse}]"
        )

    def _in_cameras(self) -> str | None:
        """One side may have a camera more. Where each has one that the other lacks, they differ."""
        shapes = self._robot.camera_shapes
        had = self._shown[0].cameras
        lacking = [key for key in shapes if self._spec.reads.sees_key(key) and key not in had]
        if not (lacking and self._spec.visual_size):
            return None
        for dataset in demos.open_datasets(self._paths):
            stored = {k: each.shape for k, each in dataset.features.items() if each.is_camera}
            if len(stored) > len(had):
                theirs = ", ".join(f"'{key}' of {shape}" for key, shape in stored.items())
                return (
                    f"the robot has the camera '{lacking[0]}' of {shapes[lacking[0]]}, and "
                    f"{dataset.path} has {theirs}; give the robot's cameras those names and sizes, "
                    "or put this one in train.ignore"
                )
        return None

    def _in_views(self) -> str | None:
        for camera, earlier in self._starts.items():
            like = recognised(earlier, self._now)
            if like not in (None, camera):
                return (
                    f"the robot's camera '{like}' shows what '{camera}' does in the "
                    "demonstrations; exchange their devices"
                )
        return None

    def _states(self, size: int) -> Array | None:
        """(N, size): every frame of the robot's key of that size, if it has just one."""
        places = [each for each in self._robot.numbered().values() if each.shape == (size,)]
        if len(places) != 1 or not size:
            return None
        return np.concatenate([demo.states[:, places[0].astype(int)] for demo in self._shown])

    def _first_glimpses(self) -> dict[str, Pixels]:
        every = max(1, len(self._shown) // _MOST_STARTS)
        each = [self._glimpses(next(demo.observations([0]))) for demo in self._shown[::every]]
        return {camera: np.array([found[camera] for found in each]) for camera in each[0]}

    def _glimpses(self, seen: Observation) -> dict[str, Pixels]:
        is_bgr = self._spec.declared.get("color_order") == "bgr"
        pictures = {key: value for key, value in images_of(seen).items() if is_picture(value)}
        return {camera: glimpse(view, is_bgr) for camera, view in cameras_in(pictures).items()}


def _order_of(theirs: Array, ours: Array) -> list[int] | None:
    """Which of our columns each of theirs is, by their ends (2, S). None if it may be its own."""
    distances = np.abs(theirs[:, :, None] - ours[:, None, :]).max(axis=0)
    order = distances.argmin(axis=1)
    own = np.arange(len(order))
    moved = order != own
    nearest = distances[own, order]
    is_like = nearest <= _SAME_RANGE * (theirs[1] - theirs[0])
    is_clear = distances[own, own] > _CLEARLY * nearest
    if moved.any() and len(set(order)) == len(order) and (is_like & is_clear)[moved].all():
        return [int(i) for i in order]
    return None
