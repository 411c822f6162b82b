"""The paper's method: updates a second on one thread, beside TD3 of the same sizes."""

import argparse
import cProfile
import statistics
import time
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger

from smoothrl.algorithms.smoothrl import ALGORITHM
from smoothrl.algorithms.smoothrl.learner import SmoothRL
from smoothrl.algorithms.smoothrl.spec import ChunkSpec
from smoothrl.core.config import TrainConfig
from smoothrl.core.memory import keep_heap

SPEC = ChunkSpec(10, 16, 30, 6, 6, "ramp", (0.02, 0.05, 0.05, 0), True)  # the throw's
UPDATES, EPISODES, DECISIONS = 200, 2000, 10
DEFAULTS = dict(ALGORITHM.defaults)


def ours(config: TrainConfig) -> Callable[[], object]:
    rng, algorithm, size = np.random.default_rng(0), SmoothRL(SPEC, config), SPEC.input_size
    shapes = {"inputs": (size,), "next_inputs": (size,), "previous": (3,), "executed": (6, 3)}
    shapes |= {
        "path": (9, 3),
        "own": (6,),
        "human": (),
        "reward": (),
        "discount": (),
        "at_limit": (),
    }
    for _ in range(EPISODES):
        columns = {
            name: rng.random((DECISIONS, *shape), np.float32) for name, shape in shapes.items()
        }
        algorithm.replay.add(columns | {"goes_on": np.float32([1] * (DECISIONS - 1) + [0])})
    return lambda: algorithm.learn(range(UPDATES), rng, actor=True)


class _Shapes(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (SPEC.input_size,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)


def theirs(config: TrainConfig) -> Callable[[], object]:
    sizes = {
        "net_arch": {"pi": config.actor_hidden, "qf": config.critic_hidden},
        "n_critics": config.critics,
    }
    model = TD3(
        "MlpPolicy", _Shapes(), buffer_size=EPISODES * DECISIONS, policy_kwargs=sizes, device="cpu"
    )
    model.set_logger(Logger(None, []))
    buffer = model.replay_buffer
    for column in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        column[:] = np.random.default_rng(0).random(column.shape)
    buffer.full = True
    return lambda: model.train(UPDATES, config.batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="show where our time goes instead")
    torch.set_num_threads(1)
    keep_heap()
    if parser.parse_args().profile:
        with cProfile.Profile() as profile:
            ours(TrainConfig(**DEFAULTS))()
        profile.print_stats("tottime")
        return
    print("| Critics | Layers | smoothrl | TD3 | Ratio |\n|---|---|---|---|---|")
    for sizes in ({}, {"critics": 2}, {"critics": 6, "critic_hidden": [64, 64]}):
        config = TrainConfig(**DEFAULTS | sizes)
        rates = {ours(config): [], theirs(config): []}
        for _ in range(5):  # in turns, so that both see the same load
            for learn, measured in rates.items():
                started = time.perf_counter()
                learn()
                measured.append(UPDATES / (time.perf_counter() - started))
        us, them = map(statistics.median, rates.values())
        print(
            f"| {config.critics} | {config.critic_hidden} | {us:.0f} | {them:.0f} | "
            f"{us / them:.1f} |"
        )


if __name__ == "__main__":
    main()
