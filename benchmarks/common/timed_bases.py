"""Bases for the experiments that measure speed."""

import time

import numpy as np

from smoothrl.tasks.throw.base import ThrowBase


class Swing:
    """For Pendulum: it pushes the way that the pendulum is going."""

    def infer(self, obs: dict) -> dict:
        return {"actions": np.full((32, 1), np.tanh(obs["state"][2]), np.float32)}


class SlowThrow(ThrowBase):
    """The throw's base, on an accelerator that takes 80 ms for any batch."""

    def infer(self, obs: dict) -> dict:
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch: list[dict]) -> list[dict]:
        until = time.monotonic() + 0.08
        results = [ThrowBase.infer(self, obs) for obs in batch]
        time.sleep(max(0, until - time.monotonic()))
        return results
