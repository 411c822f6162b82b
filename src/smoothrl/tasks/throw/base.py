"""The frozen base of `throw`: a small network, cloned from demonstrations by recipe.py."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from smoothrl.core.protocols import Array

WEIGHTS = Path(__file__).with_name("base.safetensors")
HORIZON = 32  # frames of a chunk
ACTION_SIZE = 4
LAYER_SIZES = (128, 128, 16, 192, 192, HORIZON * ACTION_SIZE)
FEATURE_LAYER = 2  # the bottleneck, whose output is handed to the head
MOTION_SCALE = 0.1  # of one row's motion, in action units


def network_input(state: Array, committed: Array) -> tuple[Array, Array]:
    """A state (10,) and the committed actions (K, 4), to the input and the action to go on from."""
    path = np.vstack([state[[0, 1, 2, 6]], committed])
    velocity = path[-1] - path[-2] if len(committed) > 1 else np.zeros(ACTION_SIZE)
    rows = len(committed)
    timing = [rows, rows == 0, state[9] + rows / 30]
    return np.concatenate([state, path[-1], velocity, timing], dtype=np.float32), path[-1]


class ThrowBase:
    """Continues the committed actions with the motion that a demonstrator would make next."""

    def __init__(self, weights: str | Path = WEIGHTS) -> None:
        self._weights = load_file(weights)
        self.metadata = {"accepts_committed": True, "inputs": {"state": {"shape": (10,)}}}

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        committed = obs.get("committed_actions", np.zeros((0, ACTION_SIZE), np.float32))
        x, start = network_input(obs["state"], committed)
        x = (x - self._weights["mean"]) / self._weights["scale"]
        outputs = []
        for layer in range(len(LAYER_SIZES)):
            outputs.append(self._weights[f"{layer}.weight"] @ x + self._weights[f"{layer}.bias"])
            x = outputs[-1] * (1 + np.tanh(outputs[-1] / 2)) / 2  # SiLU
        motion = outputs[-1].reshape(HORIZON, ACTION_SIZE) * MOTION_SCALE
        actions = np.vstack([committed, start + motion.cumsum(axis=0)])[:HORIZON]
        return {"actions": actions.astype(np.float32), "features": outputs[FEATURE_LAYER]}
