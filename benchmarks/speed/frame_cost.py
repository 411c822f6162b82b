"""What the control loop and its recording add to a frame, beside a bare Gymnasium loop.

Both run the same base on the same robot, on the virtual clock, and ask it equally often. Ours is
timed from the start of one episode to the start of the next, so closing each recording counts too.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import smoothrl
from benchmarks.common.timed_bases import Swing
from benchmarks.harness.experiment import Figures
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.tasks.throw.env import ThrowEnv

_TURNS = 5


@dataclass(frozen=True)
class Case:
    """A robot with its base and timing, and the episodes of one turn."""

    robot: str
    make_env: Callable[[], gymnasium.Env]
    make_base: Callable[[], Any]
    budget: int
    stride: int
    episodes: int


_PENDULUM = partial(gymnasium.make, "Pendulum-v1")
_CASES = (
    Case("Pendulum-v1", _PENDULUM, Swing, budget=5, stride=25, episodes=15),
    Case("Pendulum-v1", _PENDULUM, Swing, budget=6, stride=6, episodes=15),
    Case("Pendulum-v1", _PENDULUM, Swing, budget=0, stride=1, episodes=8),
    Case("`throw`", ThrowEnv, ThrowBase, budget=6, stride=6, episodes=40),
)


class Timed(gymnasium.Wrapper):
    """Notes the time and the count of frames at the start of each episode."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._frames = 0
        self._starts = []

    def reset(self, **options: Any) -> Any:
        self._starts.append((time.perf_counter(), self._frames))
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        self._frames += 1
        return self.env.step(action)

    def frame_us(self, episodes: int, before_the_end: int = 0) -> float:
        starts = self._starts[: len(self._starts) - before_the_end]
        began, frames_before = starts[1 - episodes]
        ended, frames_after = starts[-1]
        return 1e6 * (ended - began) / (frames_after - frames_before)


def bare(case: Case) -> float:
    env = Timed(case.make_env())
    base = case.make_base()
    for seed in range(case.episodes):
        state, _ = env.reset(seed=seed)
        is_over = False
        while not is_over:
            for action in base.infer({"state": state})["actions"][: case.stride]:
                state, _, terminated, truncated, _ = env.step(action)
                is_over = terminated or truncated
                if is_over:
                    break
    return env.frame_us(case.episodes)


def ours(case: Case) -> tuple[float, float]:
    """The base's trials of a very short training run, and then those of its head."""
    env = Timed(case.make_env())
    timing = {"clock": "virtual", "control_hz": 30, "budget": case.budget, "stride": case.stride}
    config = {
        "environment": {"sim": True},
        "model": {"candidates": 1},
        "timing": timing,
        "train": {"reward": "env", "warmup_episodes": 1, "episodes": 1},
        "eval": {"episodes": case.episodes},
    }
    with tempfile.TemporaryDirectory() as out:
        smoothrl.improve(env, case.make_base(), config, out=out, progress=False)
    without_head = env.frame_us(case.episodes, before_the_end=case.episodes + 2)
    return without_head, env.frame_us(case.episodes)


def run() -> Figures:
    rows = []
    for case in _CASES:
        turns = []
        for _ in range(_TURNS):  # in turns, so that both see the same load
            alone = bare(case)
            without_head, with_head = ours(case)
            turns.append((alone, without_head - alone, with_head - alone))
        medians = np.median(turns, axis=0).tolist()
        costs = dict(zip(("bare_us", "added_us", "with_head_us"), medians, strict=True))
        rows.append({"robot": case.robot, "stride": case.stride, **costs})
    return {"rows": rows}
