"""Push-T from its 96 x 96 pictures, with the pusher's position as the only state."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from benchmarks.from_states import robots

CAMERA = "top"


class PushT(gymnasium.Env[Any, Any]):
    """The robot of `from_states`, with the block shown only in the picture."""

    def __init__(self, frames: int) -> None:
        self._world = robots.PushT(frames)
        self.action_space = self._world.action_space
        self.observation_space = gymnasium.spaces.Dict(
            {
                CAMERA: Box(0, 255, (96, 96, 3), np.uint8),
                "state": Box(-np.inf, np.inf, (2,), np.float32),
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        state, info = self._world.reset(seed=seed)
        return self._observe(state), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, *outcome = self._world.step(action)
        return self._observe(state), *outcome

    def _observe(self, state: np.ndarray) -> dict[str, np.ndarray]:
        return {CAMERA: self._world.sim._render(), "state": state[:2]}


def demonstrations(store: Path) -> Iterator[dict[str, np.ndarray]]:
    """Those that Chi et al. collected for Diffusion Policy."""
    import zarr

    data = zarr.open(str(store), mode="r")
    for start, end in pairwise([0, *data["meta/episode_ends"][:]]):
        yield {
            CAMERA: data["data/img"][start:end].astype(np.uint8),
            "state": data["data/state"][start:end, :2],
            "actions": data["data/action"][start:end],
        }
