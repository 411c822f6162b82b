"""What the control loop and its recording add to a frame, beside a bare Gymnasium loop.

Both run the same base on the same robot, on the virtual clock, and ask it equally often. Ours is
timed from the start of one episode to the start of the next, so closing each recording counts too.
"""

import argparse
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from timed_bases import Swing

import smoothrl
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.tasks.throw.env import ThrowEnv


class Timed(gymnasium.Wrapper):
    def __init__(self, env) -> None:
        super().__init__(env)
        self.frames, self.starts = 0, []

    def reset(self, **options):
        self.starts.append((time.perf_counter(), self.frames))
        return self.env.reset(**options)

    def step(self, action):
        self.frames += 1
        return self.env.step(action)

    def frame_us(self, episodes: int, before_the_end: int = 0) -> float:
        starts = self.starts[: len(self.starts) - before_the_end]
        (began, before), (ended, after) = starts[1 - episodes], starts[-1]
        return 1e6 * (ended - began) / (after - before)


# The robot, the base, the budget and the stride, and the episodes of one trial.
CASES = {
    "`throw`": (ThrowEnv, ThrowBase, 6, 6, 40),
    "Pendulum-v1": (lambda: gymnasium.make("Pendulum-v1"), Swing, 6, 6, 15),
    "Pendulum-v1, long chunks": (lambda: gymnasium.make("Pendulum-v1"), Swing, 5, 25, 15),
    "Pendulum-v1, a chunk a frame": (lambda: gymnasium.make("Pendulum-v1"), Swing, 0, 1, 8),
}


def bare(env: Timed, base, stride: int, episodes: int) -> float:
    for seed in range(episodes):
        (state, _), is_over = env.reset(seed=seed), False
        while not is_over:
            for action in base.infer({"state": state})["actions"][:stride]:
                state, _, terminated, truncated, _ = env.step(action)
                if is_over := terminated or truncated:
                    break
    return env.frame_us(episodes)


def ours(env: Timed, base, budget: int, stride: int, episodes: int) -> tuple[float, float]:
    """The base's trials of a very short training run, and then those of its head."""
    config = {
        "environment": {"sim": True},
        "model": {"candidates": 1},
        "timing": {"clock": "virtual", "control_hz": 30, "budget": budget, "stride": stride},
        "train": {"reward": "env", "warmup_episodes": 1, "episodes": 1},
        "eval": {"episodes": episodes},
    }
    with tempfile.TemporaryDirectory() as folder:
        smoothrl.improve(env, base, config, out=Path(folder, "run"), progress=False)
    return env.frame_us(episodes, before_the_end=episodes + 2), env.frame_us(episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="WORD")
    parser.add_argument("--trials", type=int, default=5)
    arguments = parser.parse_args()
    print("| Robot | Stride | Bare loop | Added by smoothrl | With the default head too |")
    print("|---" * 5 + "|")
    for name, (make_env, make_base, budget, stride, episodes) in CASES.items():
        if arguments.only not in name:
            continue
        trials = []
        for _ in range(arguments.trials):  # in turns, so that both see the same load
            alone = bare(Timed(make_env()), make_base(), stride, episodes)
            whole = ours(Timed(make_env()), make_base(), budget, stride, episodes)
            trials.append((alone, *np.subtract(whole, alone)))
        costs = " | ".join(f"{cost:.0f} µs" for cost in np.median(trials, axis=0))
        print(f"| {name} | {stride} | {costs} |", flush=True)


if __name__ == "__main__":
    main()
