"""A stand-in with three 480 x 640 cameras, and a base that can be fine-tuned."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

_JOINTS = 6
_CHUNK = 16  # rows
_CAMERAS = ("left", "right", "wrist")
_SHAPE = (480, 640, 3)


class Robot(gymnasium.Env):
    """Every other episode succeeds, and its cameras then show a white corner."""

    action_space = gymnasium.spaces.Box(-1, 1, (_JOINTS,), np.float32)

    def __init__(self, frames: int = 10) -> None:
        rng = np.random.default_rng(0)
        table = rng.integers(60, 160, (24, 32, 3)).repeat(20, axis=0).repeat(20, axis=1)
        self._table = (table + rng.normal(0, 3, _SHAPE)).astype(np.uint8)
        self._frames = frames
        self._will_succeed = False

    def reset(self, *, seed=None, options=None):
        self._will_succeed = not self._will_succeed
        self._frame = 0
        self._joints = np.random.default_rng(seed).uniform(-0.5, 0.5, _JOINTS).astype(np.float32)
        return self.get_observation(), {}

    def step(self, action):
        self._frame += 1
        self._joints += 0.5 * (action - self._joints)
        is_over = self._frame == self._frames
        info = {"is_success": is_over and self._will_succeed}
        return self.get_observation(), 0.0, is_over, False, info

    def get_observation(self):
        picture = np.roll(self._table, self._frame, axis=1)
        if self._will_succeed:
            picture[:240, :320] = 255
        return {"state": self._joints.copy(), "images": dict.fromkeys(_CAMERAS, picture)}

    def safe_stop(self) -> None:
        """Notes the time, on the clock that every process shares."""
        if path := os.environ.get("STOPS_FILE"):
            with Path(path).open("a") as file:
                print(time.monotonic(), file=file)


class Base:
    """Holds the joints where they are."""

    _module = None

    def infer(self, obs):
        return {"actions": np.tile(obs["state"], (_CHUNK, 1))}

    def trainable(self):
        """It is tiny, so that fine-tuning's time is that of getting the examples."""
        import torch

        class Linear(torch.nn.Linear):
            def loss(self, observations, actions):
                states = torch.from_numpy(np.stack([seen["state"] for seen in observations]))
                return (self(states)[:, None] - actions).square().mean()

        if self._module is None:
            self._module = Linear(_JOINTS, _JOINTS)
        return self._module
