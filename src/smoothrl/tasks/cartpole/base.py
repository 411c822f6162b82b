"""A stand-in for a large frozen encoder on an accelerator."""

import time
from typing import Any

import numpy as np

_SIZES = np.array([2.4, 2.0, 0.2, 2.0], np.float32)  # of the four numbers of the state
_FEATURES = 8


class CartpoleBase:
    """Random features of the state. A call takes `call_ms`, whatever the size of its batch."""

    def __init__(self, call_ms: float = 200.0) -> None:
        self._call_sec = float(call_ms) / 1000
        self._weights = np.random.default_rng(0).normal(0, 0.5, (4, _FEATURES)).astype(np.float32)

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        time.sleep(self._call_sec)
        states = np.stack([obs["state"] for obs in batch]) / _SIZES
        return [{"features": row} for row in np.tanh(states @ self._weights)]
