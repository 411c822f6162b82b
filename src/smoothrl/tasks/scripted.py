"""Scripts that stand in for a cloned base, and for a person who helps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothrl.core.protocols import Array

CONTROL_HZ = 30
HORIZON = 32  # frames of a chunk


class ScriptedBase(ABC):
    """Goes on from the committed actions with the motion of a fixed plan, as a cloned policy does.

    The state starts with the hands' positions, and ends with the seconds since the cue.
    """

    def __init__(self, action_size: int, state_size: int) -> None:
        self._size = action_size
        self.metadata = {"accepts_committed": True, "inputs": {"state": {"shape": (state_size,)}}}

    @abstractmethod
    def plan(self, state: Array, frames: Array) -> Array:
        """The actions (N, A) at these frames (N, 1) after the cue."""

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        state = obs["state"]
        committed = obs.get("committed_actions", np.zeros((0, self._size)))
        frames = state[-1] * CONTROL_HZ + np.arange(len(committed), HORIZON + 1)[:, None]
        path = self.plan(state, frames)
        start = np.vstack([state[: self._size], committed])[-1]
        return {"actions": np.vstack([committed, start + path[1:] - path[0]]).astype(np.float32)}


class ScriptedOperator(ABC):
    """Knows the task, and nudges a robot that is off course, during a few frames after the cue."""

    frames: Sequence[int]
    speed: float  # the most that it adds in a frame
    tolerance: float  # a smaller nudge is not worth starting

    def reset(self) -> None:
        self._offset: Array | None = None

    @abstractmethod
    def error(self, state: Array, proposed: Array, frame: int) -> Array:
        """(A,): what it would like to add to the action."""

    def read(self, observation: Array, proposed: Array) -> Array | None:
        frame = round(float(observation[-1]) * CONTROL_HZ)
        error = self.error(observation, proposed, frame)
        is_needed = self._offset is not None or np.abs(error).max() > self.tolerance
        if frame in self.frames and is_needed:
            nudge = error.clip(-self.speed, self.speed)
            self._offset = nudge if self._offset is None else self._offset + nudge
        else:
            self._offset = None
        return self._offset


def eased(frames: Array, start: int, end: int) -> Array:
    """From 0 to 1 between two frames, with the least jerk."""
    t = np.clip((frames - start) / (end - start), 0, 1)
    return np.asarray(t**3 * (10 - 15 * t + 6 * t**2))
