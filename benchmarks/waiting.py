"""What a loop that waits for each chunk does to the throw, before and after training in it."""

import argparse
import itertools
import math
import tempfile
from typing import Any

import gymnasium

import smoothrl
from smoothrl.tasks.throw.env import CONTROL_HZ, ThrowEnv


class WaitsForEachChunk(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Holds the last command for one latency after every `rows` frames, while physics runs on.

    At budget 0 that is what a synchronous loop does to a robot. The cue waits too, so that the
    base takes up its swing where it left off.
    """

    def __init__(self, rows: int, latency_ms: float) -> None:
        super().__init__(ThrowEnv())
        self._rows, self._pause = rows, math.ceil(latency_ms * CONTROL_HZ / 1000)

    def reset(self, **kwargs: Any) -> Any:
        self._frames = itertools.count(1)
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        for _ in range(0 if next(self._frames) % self._rows else self._pause):
            if not result[2]:
                self.env._frame -= 1
                result = self.env.step(action)
        return result


def train(seed: int, rows: int, latency_ms: float) -> dict[str, Any]:
    config = {
        "environment": {"sim": True},
        "timing": {"budget": 0, "stride": rows},
        "train": {"seed": seed, "residual_bound": [0.05, 0.05, 0.05, 0]},
    }
    with tempfile.TemporaryDirectory() as out:
        env = WaitsForEachChunk(rows, latency_ms)
        return smoothrl.improve(env, "throw", config, out=out, progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=101)
    seed = parser.parse_args().seed
    print("| Frames between waits | Wait | Base | After training |\n|---|---|---|---|")
    for rows, latency_ms in ((6, 150), (16, 150), (32, 150), (6, 0)):
        run = train(seed, rows, latency_ms)
        rates = " | ".join(f"{run[name]['success']:.1%}" for name in ("base", "final"))
        print(f"| {rows} | {latency_ms} ms | {rates} |", flush=True)


if __name__ == "__main__":
    main()
