"""A small flow-matching policy. Every call samples a new chunk, as π0 and Diffusion Policy do."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from smoothrl.core.protocols import Array

HORIZON = 16  # frames of a chunk
_EULER_STEPS = 8  # from noise to a chunk


class FlowPolicy:
    """cloning.py makes its weights. It draws from NumPy's global generator, which a run seeds."""

    def __init__(self, weights: str | Path) -> None:
        self._weights = {name: w.astype(np.float32) for name, w in load_file(weights).items()}
        self._depth = sum(name.endswith(".weight") for name in self._weights)
        self.metadata: dict[str, Any] = {"noise_shape": [HORIZON, len(self._weights["low"])]}

    def sample(self, states: Array, noise: Array | None = None) -> Array:
        """(N, S) to (N, HORIZON, A), which is also the shape of the `noise` that it starts from."""
        weights = self._weights
        (count, size) = states.shape
        first = weights["0.weight"]  # its rows take the state, then the chunk, then the time
        given = (states - weights["mean"]) / weights["scale"] @ first[:size] + weights["0.bias"]
        if noise is None:
            noise = self._new_noise(count)
        chunks = noise.reshape(count, -1).astype(np.float32)
        for step in range(_EULER_STEPS):
            h = given + chunks @ first[size:-1] + step / _EULER_STEPS * first[-1]
            for layer in range(1, self._depth):
                h = h * (0.5 + 0.5 * np.tanh(h / 2))  # SiLU
                h = h @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]
            chunks += h / _EULER_STEPS
        motion = chunks.reshape(count, HORIZON, -1) * weights["action_scale"]
        actions: Array = (states @ weights["anchor"])[:, None] + motion
        return actions.clip(weights["low"], weights["high"])

    def trainable(self) -> Any:
        from smoothrl.tasks.flow_training import TrainableFlow

        return TrainableFlow(self._weights)

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        states = np.array([obs["state"] for obs in batch], np.float32)
        noise = self._new_noise(len(batch))
        for i, obs in enumerate(batch):
            noise[i] = obs.get("noise", noise[i])
        return [{"actions": chunk} for chunk in self.sample(states, noise)]

    def _new_noise(self, count: int) -> Array:
        shape = (count, HORIZON, len(self._weights["low"]))
        return np.random.standard_normal(shape).astype(np.float32)
