"""A learner with no robot, to be timed or to keep a core busy."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import smoothrl
from smoothrl.algorithms.learner import Counters
from smoothrl.config.settings import validate
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.trainer import make_learner

UPDATES = 200  # in a turn of a residual algorithm

_TASKS = {"residual": "throw", "smoothrl": "throw", "dqn": "CartPole-v1", "ppo": "CartPole-v1"}
_EPISODES = 100


class Learner:
    """An algorithm with its defaults, on the episodes of a warm-up."""

    def __init__(self, algorithm: str) -> None:
        self.task = _TASKS[algorithm]
        train = {"algorithm": algorithm, "warmup_episodes": _EPISODES, "episodes": 0}
        with tempfile.TemporaryDirectory() as out:
            stated = {"train": train, "eval": {"episodes": 0}}
            smoothrl.improve(self.task, config=stated, out=out, progress=False)
            run = RunFolder(Path(out))
            self.config = validate(run.read_settings()).train
            self._episodes = [run.training.read(index) for index in range(_EPISODES)]
            self._learner = make_learner(run.spec(), self.config)
        self._rng = np.random.default_rng(0)
        if self._learner.spec.corrects:
            self._add_episodes()
            self._learner.update(Counters(episodes=_EPISODES), self._rng)
        self.spec = self._learner.spec

    def updates_a_second(self) -> float:
        """Over one turn. Working out its targets counts too."""
        if self.spec.corrects:
            started = time.perf_counter()
            self._learner.learn(range(UPDATES), self._rng, actor=True)
            return UPDATES / (time.perf_counter() - started)
        self._add_episodes()  # PPO and DQN update only for new ones
        started = time.perf_counter()
        updates = self._learner.update(Counters(), self._rng)
        return updates / (time.perf_counter() - started)

    def _add_episodes(self) -> None:
        for episode in self._episodes:
            self._learner.add_episode(episode)


def learn_forever() -> None:
    """At a run's learner's priority. It prints a line as it begins."""
    os.nice(19)
    torch.set_num_threads(1)
    learner = Learner("residual")
    print("learning", flush=True)
    while True:
        learner.updates_a_second()
