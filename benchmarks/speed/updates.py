"""Each learner's updates a second on one thread, beside Stable-Baselines3's at the same sizes."""

import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, TD3
from stable_baselines3.common.logger import Logger

from benchmarks.common.learners import UPDATES, Learner
from benchmarks.harness.experiment import Figures
from smoothrl.core.memory import keep_heap

_PEERS = {"residual": "TD3", "smoothrl": "TD3", "dqn": "DQN", "ppo": "PPO"}
_STEPS = 2048  # in the peer's buffer
_TURNS = 5


class _Shapes(gymnasium.Env):
    def __init__(self, inputs: int, actions: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (inputs,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (actions,), np.float32)


class Peer:
    """Stable-Baselines3's algorithm, with the networks and the batches of one of ours."""

    def __init__(self, ours: Learner, batch_size: int) -> None:
        config = ours.config
        self._batch_size = batch_size
        shared = {"batch_size": batch_size, "device": "cpu"}
        sizes = {"pi": config.actor_hidden, "qf": config.critic_hidden, "vf": config.critic_hidden}
        if config.algorithm == "ppo":
            shared["policy_kwargs"] = {"net_arch": sizes}
            self._model = PPO(
                "MlpPolicy", ours.task, n_steps=_STEPS, n_epochs=config.epochs, **shared
            )
            self._model.learn(_STEPS)
            return
        if config.algorithm == "dqn":
            shared["policy_kwargs"] = {"net_arch": config.actor_hidden}
            self._model = DQN("MlpPolicy", ours.task, buffer_size=_STEPS, **shared)
        else:
            shared["policy_kwargs"] = {"net_arch": sizes, "n_critics": config.critics}
            shapes = _Shapes(ours.spec.input_size, len(ours.spec.dims))
            self._model = TD3("MlpPolicy", shapes, buffer_size=_STEPS, **shared)
        self._model.set_logger(Logger(None, []))
        self._fill_replay()

    def updates_a_second(self) -> float:
        started = time.perf_counter()
        if isinstance(self._model, PPO):
            self._model.train()
            updates = self._model.n_epochs * _STEPS // self._batch_size
        else:
            self._model.train(UPDATES, self._batch_size)
            updates = UPDATES
        return updates / (time.perf_counter() - started)

    def _fill_replay(self) -> None:
        buffer = self._model.replay_buffer
        columns = (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards)
        for column in columns:
            column[:] = np.random.default_rng(0).random(column.shape)
        buffer.full = True


def compare(algorithm: str) -> Figures:
    learner = Learner(algorithm)
    batch_size = learner.config.batch_size
    if algorithm == "residual":  # each of its critics gets a part of a batch, and TD3's get it all
        batch_size //= learner.config.critics
    peer = Peer(learner, batch_size)
    # In turns, so that both see the same load.
    turns = [(learner.updates_a_second(), peer.updates_a_second()) for _ in range(_TURNS)]
    ours, theirs = np.median(turns, axis=0).tolist()
    names = {"algorithm": algorithm, "peer": _PEERS[algorithm]}
    return names | {"batch": batch_size, "ours": ours, "theirs": theirs}


def run() -> Figures:
    torch.set_num_threads(1)
    keep_heap()
    return {"rows": [compare(algorithm) for algorithm in _PEERS]}
