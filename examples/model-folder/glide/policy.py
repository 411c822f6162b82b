"""A model folder holds a policy.py with load(folder), and whatever files that needs."""

import json
from pathlib import Path
from typing import Any

import numpy as np


class Glide:
    def __init__(self, gain: float, bias: list[float]) -> None:
        self._gain, self._bias = gain, np.array(bias)
        self.metadata = {"inputs": {"target": {"shape": (2,)}, "frame": {"shape": (1,)}}}

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        goals = self._gain * np.stack([obs["target"] for obs in batch]) + self._bias
        frames = np.stack([obs["frame"] for obs in batch]) + np.arange(1, 17)
        chunks = np.sin(np.pi / 2 * np.minimum(frames / 20, 1))[..., None] ** 2 * goals[:, None]
        return [{"actions": chunk} for chunk in chunks]


def load(folder: Path) -> Glide:
    return Glide(**json.loads((folder / "weights.json").read_text()))
