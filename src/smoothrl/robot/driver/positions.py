"""Where in its observation a robot reports the joints that it is commanded to move."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array, Mask, Message
from smoothrl.perception.observation import Observation, as_numbers, flatten

_BEYOND = 0.05  # of its range, by which a joint may sag past its last possible command
_POSITIONS = re.compile(r"state|pos|joint")
_OTHER_THINGS = re.compile(r"goal|target|object|action|command|vel|effort|torque|force")


@dataclass(frozen=True, eq=False)
class PositionKey:
    """A key of the observation, and the place in it of each dimension (A,), or -1."""

    key: str
    places: NDArray[np.intp]

    def read(self, observation: Observation) -> Array:
        """(A,), with NaN for a dimension that is not reported."""
        values = np.asarray(flatten(observation)[self.key], np.float32)
        return np.where(self.places >= 0, values[self.places], np.float32(np.nan))


def find_positions(
    observation: Observation, declared: Message, start: Array | None, joints: Mask, near: Array
) -> PositionKey | None:
    """After a reset: by the robot's names, or else in a vector that begins with `start` (A,).

    A match has its `joints` (A,) within `near` (A,) of `start`, and so has the commands' units.
    """
    action_names = declared.get("action_names") or []
    state_names = declared.get("state_names") or []
    named = np.array([state_names.index(n) if n in state_names else -1 for n in action_names], int)
    for key, size in _vectors(observation):
        if (named >= 0).any() and size == len(state_names):
            found = PositionKey(key, named)
        elif start is not None and size > np.flatnonzero(joints).max():
            places = np.arange(len(joints))
            found = PositionKey(key, np.where(places < size, places, -1))
        else:
            continue
        if start is None or not (np.abs(found.read(observation) - start) > near)[joints].any():
            return found
    return None


def named_pose(
    observation: Observation, declared: Message, is_motion: Mask, bounds: tuple[Array, Array]
) -> Array | None:
    """The action (A,) that holds the robot where it is, if its state names each of its targets.

    A position that no command could have reached is in another unit, and says nothing.
    """
    if is_motion.all():
        return None
    anywhere = np.full(len(is_motion), np.inf, np.float32)
    key = find_positions(observation, declared, None, ~is_motion, anywhere)
    if key is None:
        return None
    pose = np.where(is_motion, np.float32(0), key.read(observation))
    low, high = bounds
    margin = _BEYOND * (np.asarray(high, float) - low)
    is_reachable = (pose >= low - margin) & (pose <= high + margin)  # and not NaN
    return pose if is_reachable.all() else None


def _vectors(observation: Observation) -> list[tuple[str, int]]:
    """The keys that may hold positions, each with its size, the likeliest first."""
    vectors = []
    for key, value in flatten(observation).items():
        numbers = as_numbers(value)
        is_likely = _POSITIONS.search(key) and not _OTHER_THINGS.search(key)
        if is_likely and numbers is not None and numbers.ndim == 1:
            vectors.append((key, len(numbers)))
    return sorted(vectors, key=lambda vector: not vector[0].endswith("state"))
