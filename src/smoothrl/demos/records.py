"""The robot that demonstrations must fit, and one demonstration that fits it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.perception.images import Pixels
from smoothrl.perception.observation import Observation, flatten, is_image
from smoothrl.records.actions import ActionSpace
from smoothrl.records.base_mapping import BaseMapping

Shape = tuple[int, ...]
Decoder = Callable[[Sequence[int]], Iterator[Pixels]]  # one camera's images at increasing frames


def is_image_shape(shape: Shape) -> bool:
    return is_image(np.broadcast_to(np.uint8(0), shape))


@dataclass(frozen=True)
class Robot:
    """The form of a robot's observations and actions, without the robot."""

    observation: dict[str, Any]  # nested as the robot's is, with each array's shape in its place
    action_size: int
    control_hz: float
    low: list[float]
    high: list[float]
    declared: dict[str, Any]
    tasks: Mapping[str, str] = field(default_factory=dict)  # each one's prompt
    unseen: frozenset[str] = frozenset()  # cameras that are not to be read
    modes: Sequence[str] = ()  # of each action dimension, if they are known
    quaternions: Sequence[int] = ()
    named_speeds: Sequence[int] = ()
    mapping: BaseMapping | None = None

    @cached_property
    def space(self) -> ActionSpace:
        low = np.array(self.low, np.float32)
        high = np.array(self.high, np.float32)
        modes = self.modes or ["position"] * self.action_size
        return ActionSpace(low, high, modes, self.quaternions, self.named_speeds)

    @property
    def state_shapes(self) -> dict[str, Shape]:
        """By flat key, in the order of `state_of`."""
        return {key: shape for key, shape in self._shapes().items() if not is_image_shape(shape)}

    @property
    def camera_shapes(self) -> dict[str, Shape]:
        shapes = {key: shape for key, shape in self._shapes().items() if is_image_shape(shape)}
        return {key: shape for key, shape in shapes.items() if key not in self.unseen}

    def split(self, state: Array) -> Observation:
        """A state (S,) by flat key."""
        shapes = self.state_shapes
        parts = np.split(state, np.cumsum([math.prod(s) for s in shapes.values()], dtype=int))
        return {key: parts[i].reshape(shape) for i, (key, shape) in enumerate(shapes.items())}

    def numbered(self) -> Observation:
        """With each number's place in the state as its value."""
        return self.split(np.arange(sum(map(math.prod, self.state_shapes.values())), dtype="f"))

    def _shapes(self) -> dict[str, Shape]:
        flat = flatten(self.observation)
        return {key: tuple(value) for key, value in flat.items() if _is_shape(value)}


@dataclass(frozen=True, eq=False)
class Demonstration:
    """One episode in the robot's own keys and order. Its pictures are decoded on demand."""

    source: str  # the file and the episode, for messages
    states: Array  # (T, S): `state_of` the observation before each action
    actions: Array  # (T, A)
    success: bool
    held: NDArray[np.bool_]  # (T,): the file repeats an earlier frame's observation here
    _robot: Robot = field(repr=False)
    _cameras: Mapping[str, Decoder] = field(repr=False)
    task: str = ""
    changes: Sequence[str] = ()  # that were made to fit the robot
    doubts: Sequence[str] = ()  # about its file

    @property
    def cameras(self) -> list[str]:
        """The robot's keys that it has pictures for."""
        return list(self._cameras)

    def observations(self, frames: Sequence[int]) -> Iterator[Observation]:
        """In the robot's form, at increasing frames. Read without images, they have no cameras."""
        frames = [int(frame) for frame in frames]
        if any(a >= b for a, b in pairwise([-1, *frames, len(self.actions)])):
            raise ValueError(f"frames must increase, from 0 to at most {len(self.actions) - 1}")
        pictures = {key: decode(frames) for key, decode in self._cameras.items()}
        told = {"task": self.task, "prompt": self._robot.tasks.get(self.task)}
        told = {key: text for key, text in told.items() if text}
        for frame in frames:
            values = self._robot.split(self.states[frame].copy())
            values |= {key: next(stream) for key, stream in pictures.items()}
            yield _filled(self._robot.observation, values) | told


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(side, int) for side in value)


def _filled(form: Mapping[str, Any], values: Mapping[str, Any], prefix: str = "") -> Observation:
    filled: Observation = {}
    for key, value in form.items():
        if isinstance(value, Mapping):
            if inner := _filled(value, values, f"{prefix}{key}."):
                filled[key] = inner
        elif not _is_shape(value):
            filled[key] = value
        elif prefix + key in values:
            filled[key] = values[prefix + key]
    return filled
