"""Parcels to sort into three bins. Each has a description, and half have a true barcode."""

from typing import Any

import gymnasium
import numpy as np

BINS = (
    ("a banana", "a loaf of bread", "cheese", "rice", "a carrot", "honey", "salmon", "a pie"),
    ("a hammer", "a saw", "a wrench", "pliers", "a drill", "a chisel", "a shovel", "an axe"),
    ("a shirt", "socks", "a coat", "jeans", "a scarf", "a dress", "gloves", "a sweater"),
)


class Sorter(gymnasium.Env[Any, Any]):
    """An episode is ten parcels, and its return the number that went to the right bin."""

    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Dict(
        parcel=gymnasium.spaces.Text(40, charset="abcdefghijklmnopqrstuvwxyz "),
        barcode=gymnasium.spaces.Box(0, 1, (3,), np.float32),
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.count = 0
        return self.next_parcel(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.count, reward = self.count + 1, float(action == self.bin)
        return self.next_parcel(), reward, self.count == 10, False, {}

    def next_parcel(self) -> Any:
        rng = self.np_random
        self.bin = rng.integers(3)
        barcode = np.eye(3, dtype=np.float32)[self.bin] * (rng.random() < 0.5)
        return {"parcel": str(rng.choice(BINS[self.bin])), "barcode": barcode}
