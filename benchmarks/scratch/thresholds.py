"""Steps until a policy first reaches a task's threshold, beside Stable-Baselines3's.

Ours run as `smoothrl train`, with their defaults. Theirs have the RL Zoo's settings. Every 1,000
steps the newest policy of either plays the same 20 episodes without exploration.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.common.processes import SMOOTHRL, running
from benchmarks.harness.experiment import SEEDS, Figures
from benchmarks.scratch.plan import THRESHOLDS
from benchmarks.scratch.zoo import ZOO
from smoothrl.algorithms import mlp
from smoothrl.algorithms.table import find_algorithm
from smoothrl.control.head import Head
from smoothrl.storage.registry import Registry

_EVERY = 1000  # steps between trials
_EPISODES = 20  # in a trial


class Watch:
    """Tries a run's policy whenever a trial is due, until it reaches the task's threshold."""

    def __init__(self, task: str, every: int = _EVERY) -> None:
        self._task = task
        self._every = every
        self._due = every
        self.score: float | None = None
        self.reached: int | None = None  # after so many steps

    def is_due(self, steps: int) -> bool:
        return steps >= self._due

    def try_policy(self, steps: int, act: Callable[[list[Any]], Any]) -> None:
        self._due = (steps // self._every + 1) * self._every
        self.score = _mean_return(self._task, act)
        if self.score >= THRESHOLDS[self._task]:
            self.reached = steps


def alone(task: str, algorithm: str) -> Figures:
    """A seed that never reached the threshold has its last score in place of its steps."""
    rows = []
    for seed in SEEDS:
        watch = _ours(task, algorithm, seed)
        rows.append({"steps": watch.reached} if watch.reached else {"score": watch.score})
    return {"rows": rows}


def beside_peer(task: str, algorithm: str) -> Figures:
    figures = {}
    for whose, train in (("ours", _ours), ("theirs", _theirs)):
        steps = [train(task, algorithm, seed).reached for seed in SEEDS]
        if not all(steps):
            sys.exit(f"{whose} did not reach the threshold on every seed: {steps}")
        figures[whose] = {"mean": fmean(steps), "lowest": min(steps), "highest": max(steps)}
    return figures


def _mean_return(task: str, act: Callable[[list[Any]], Any]) -> float:
    """`act` takes the observations of all the episodes that are still going."""
    envs = [gymnasium.make(task) for _ in range(_EPISODES)]
    seen = {env: env.reset(seed=2 * i + 1)[0] for i, env in enumerate(envs, 10**6)}
    total = 0.0
    while seen:
        for env, action in zip(list(seen), act(list(seen.values())), strict=True):
            seen[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del seen[env]
    return total / _EPISODES


def _ours(task: str, algorithm: str, seed: int) -> Watch:
    settings = [f"environment.name={task}", f"train.algorithm={algorithm}", f"train.seed={seed}"]
    watch = Watch(task)
    if (task, algorithm) == ("LunarLander-v3", "ppo"):  # as long as theirs, and tried as seldom
        envs, steps, theirs = ZOO[task, algorithm]
        settings.append(f"train.total_timesteps={steps}")
        watch = Watch(task, every=envs * theirs["n_steps"])
    space = gymnasium.make(task).observation_space
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        command = [*SMOOTHRL, "train", "--out", out, "eval.episodes=0", *settings]
        with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            registry = Registry(out)
            for number in _published(registry, process):
                steps = registry.record(number)["frames"]
                if watch.is_due(steps):
                    version = registry.load(number)
                    head = find_algorithm(algorithm).head(version.spec, version)
                    watch.try_policy(steps, partial(_greedy, head, space))
                if watch.reached:
                    break
    return watch


def _published(registry: Registry, process: subprocess.Popen) -> Iterator[int]:
    """The number of each version, as the run publishes it."""
    last = 0
    while True:
        has_ended = process.poll() is not None
        registry.refresh()
        latest = registry.latest
        yield from range(last + 1, latest + 1)
        last = latest
        if has_ended:
            break
        time.sleep(0.2)
    if process.returncode:
        sys.exit("the run failed")


def _greedy(head: Head, space: gymnasium.Space, observations: list[Any]) -> list[Any]:
    flat = np.array([gymnasium.spaces.flatten(space, seen) for seen in observations], np.float32)
    outputs = mlp.forward(mlp.layers_of(head.weights), mlp.normalised(flat, head.weights))
    legal = np.ones(head.spec.choices, bool)
    actions = [head.spec.action(head.greedy(output, legal)) for output in outputs]
    if head.spec.choices:
        return [int(action[0]) for action in actions]
    return actions


class _Watching(BaseCallback):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def _on_rollout_start(self) -> None:  # just after an update
        if self._watch.is_due(self.model.num_timesteps):
            self._watch.try_policy(self.model.num_timesteps, self._act)

    def _on_step(self) -> bool:
        return self._watch.reached is None

    def _act(self, observations: list[Any]) -> Any:
        return self.model.predict(np.stack(observations), deterministic=True)[0]


def _theirs(task: str, algorithm: str, seed: int) -> Watch:
    envs, steps, settings = ZOO[task, algorithm]
    kind = getattr(stable_baselines3, algorithm.upper())
    model = kind("MlpPolicy", make_vec_env(task, envs, seed), seed=seed, device="cpu", **settings)
    watch = Watch(task)
    model.learn(steps, _Watching(watch))
    return watch
