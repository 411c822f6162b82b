"""A robot with every kind of action, and a base for it."""

import numpy as np
from gymnasium.spaces import Box

from fakes import Counter

MODES = ["position", "delta", "velocity", "angle", "binary", *["position"] * 4]
HIGH = np.array([1, 1, 1, np.pi, 1, 1, 1, 1, 1], np.float32)
START = np.array([0, 0, 0, 3.1, -1, 0, 0, 0, 1], np.float32)
KINDS = {"action_mode": MODES, "quaternions": [5]}


class Robot(Counter):
    def __init__(self, high=HIGH, start=START, **kwargs):
        super().__init__(**kwargs)
        self.action_space, self.start = Box(-np.float32(high), np.float32(high)), start

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"executed_action": self.start}

    @property
    def commands(self):
        return np.array([action for *_, action in self.sent])


class Base:
    """`chunk(call)` gives its rows, or one row for all of them."""

    def __init__(self, chunk, accepts_committed=False):
        self.chunk, self.calls, self.seen = chunk, 0, []
        self.metadata = {"accepts_committed": accepts_committed}

    def infer(self, obs):
        self.calls += 1
        self.seen.append(obs)
        rows = np.array(self.chunk(self.calls), np.float32, ndmin=2)
        return {"actions": np.broadcast_to(rows, (12, rows.shape[1]))}
