"""The networks of many robots' heads, run in one pass though each may have another version."""

import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.core.arrays import silu
from smoothrl.core.protocols import Array

_FEWEST = 4  # robots, under which each is quicker by itself


class HeadBatch:
    """It collects its robots' inputs, and answers them in `run`."""

    def __init__(self, robots: int) -> None:
        self.inputs: dict[int, tuple[mlp.Layers, Array]] = {}  # by robot
        self.results: dict[int, Array] = {}
        self._loaded: list[mlp.Layers | None] = [None] * robots
        self._stacked: mlp.Layers = []  # weights (robots, inputs, outputs), and their biases

    def run(self) -> list[int]:
        """Those that now have a result."""
        waiting, self.inputs = self.inputs, {}
        # A pass costs as much for those who are absent.
        is_worth_it = len(waiting) >= max(_FEWEST, len(self._loaded) // 8)
        if is_worth_it and all(self._load(i, layers) for i, (layers, _) in waiting.items()):
            x = np.zeros((len(self._loaded), 1, self._stacked[0][0].shape[1]), np.float32)
            x[list(waiting), 0] = [inputs for _, inputs in waiting.values()]
            for depth, (weights, biases) in enumerate(self._stacked):
                x = (silu(x) if depth else x) @ weights + biases
            self.results |= {i: x[i, 0] for i in waiting}
        else:
            self.results |= {i: mlp.forward(*call) for i, call in waiting.items()}
        return list(waiting)

    def _load(self, robot: int, layers: mlp.Layers) -> bool:
        """False if its sizes are not those of the others."""
        if self._loaded[robot] is layers:
            return True
        shapes, count = [weight.T.shape for weight, _ in layers], len(self._loaded)
        self._stacked = self._stacked or [
            (np.zeros((count, *shape), np.float32), np.zeros((count, 1, shape[1]), np.float32))
            for shape in shapes
        ]
        if shapes != [weights.shape[1:] for weights, _ in self._stacked]:
            return False
        for (weights, biases), (weight, bias) in zip(self._stacked, layers, strict=True):
            weights[robot], biases[robot] = weight.T, bias
        self._loaded[robot] = layers
        return True
