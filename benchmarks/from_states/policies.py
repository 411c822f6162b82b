"""The cloned bases, loaded."""

from typing import Any

import numpy as np

from benchmarks.from_states import suite
from smoothrl.tasks.flow import FlowPolicy
from smoothrl.tasks.pick_throw.base import PickThrowBase


def make_base(task: str) -> FlowPolicy:
    return FlowPolicy(suite.weights(task))


class ZeroNoise:
    """The base of `pick-throw`, made deterministic, so that it has no scatter to take away."""

    def __init__(self) -> None:
        self._base = PickThrowBase()

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self._base.infer(obs | {"noise": np.zeros(self._base.metadata["noise_shape"])})


class Bases:
    """One base for several tasks, as a VLA is: the prompt picks the policy cloned for it."""

    def __init__(self, names: list[str]) -> None:
        self._bases = {name: make_base(name) for name in names}

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self._bases[obs["prompt"]].infer(obs)

    def infer_batch(self, batch: list[dict[str, Any]]) -> Any:
        (prompt,) = {obs["prompt"] for obs in batch}
        return self._bases[prompt].infer_batch(batch)
