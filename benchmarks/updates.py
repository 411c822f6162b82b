"""Each learner's updates a second on one thread, beside Stable-Baselines3's at the same sizes."""

import argparse
import cProfile
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, TD3
from stable_baselines3.common.logger import Logger

import smoothrl
from smoothrl.algorithms.learner import Counters
from smoothrl.config.schema import TrainConfig
from smoothrl.config.settings import validate
from smoothrl.core.memory import keep_heap
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.trainer import make_learner

Learn = Callable[[], int]  # returns the number of updates

UPDATES, STEPS = 200, 2048
TASKS = {"residual": "throw", "smoothrl": "throw", "dqn": "CartPole-v1", "ppo": "CartPole-v1"}


def ours(algorithm: str) -> tuple[Learn, TrainConfig, HeadSpec]:
    """With its defaults, on 100 episodes of a warm-up. Working out its targets counts too."""
    train = {"algorithm": algorithm, "warmup_episodes": 100, "episodes": 0}
    with tempfile.TemporaryDirectory() as out:
        stated = {"train": train, "eval": {"episodes": 0}}
        smoothrl.improve(TASKS[algorithm], config=stated, out=out, progress=False)
        run = RunFolder(Path(out))
        config, spec = validate(run.read_settings()).train, run.spec()
        episodes = [run.training.read(i) for i in range(100)]
    learner, rng = make_learner(spec, config), np.random.default_rng(0)
    for episode in episodes:
        learner.add_episode(episode)
    if spec.corrects:
        learner.update(Counters(episodes=100), rng)
        return (
            lambda: learner.learn(range(UPDATES), rng, actor=True) or UPDATES,
            config,
            learner.spec,
        )
    waiting = list(learner._new)

    def learn() -> int:
        learner._new = list(waiting)
        return learner.update(Counters(), rng)

    return learn, config, learner.spec


def theirs(config: TrainConfig, spec: HeadSpec, batch_size: int) -> Learn:
    class Shapes(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 1, (spec.input_size,), np.float32)
        action_space = gymnasium.spaces.Box(-1, 1, (len(spec.dims) or 1,), np.float32)

    sizes = {"pi": config.actor_hidden, "qf": config.critic_hidden, "vf": config.critic_hidden}
    shared = {"batch_size": batch_size, "device": "cpu", "policy_kwargs": {"net_arch": sizes}}
    if config.algorithm == "ppo":
        model = PPO("MlpPolicy", TASKS["ppo"], n_steps=STEPS, n_epochs=config.epochs, **shared)
        model.learn(STEPS)
        return lambda: model.train() or config.epochs * STEPS // batch_size
    if config.algorithm == "dqn":
        shared["policy_kwargs"] = {"net_arch": config.actor_hidden}
        model = DQN("MlpPolicy", TASKS["dqn"], buffer_size=STEPS, **shared)
    else:
        shared["policy_kwargs"]["n_critics"] = config.critics
        model = TD3("MlpPolicy", Shapes(), buffer_size=STEPS, **shared)
    model.set_logger(Logger(None, []))
    buffer = model.replay_buffer
    for column in (buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards):
        column[:] = np.random.default_rng(0).random(column.shape)
    buffer.full = True
    return lambda: model.train(UPDATES, batch_size) or UPDATES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=TASKS, help="show where its time goes instead")
    torch.set_num_threads(1)
    keep_heap()
    if algorithm := parser.parse_args().profile:
        learn = ours(algorithm)[0]
        with cProfile.Profile() as profile:
            learn()
        profile.print_stats("tottime")
        return
    print("| Algorithm | Batch | smoothrl | Stable-Baselines3 | Ratio |\n|---|---|---|---|---|")
    for algorithm in TASKS:
        learn, config, spec = ours(algorithm)
        # Each of `residual`'s critics gets its own part of a batch, and each of TD3's gets it all.
        batch_size = config.batch_size // (config.critics if algorithm == "residual" else 1)
        rates = {learn: [], theirs(config, spec, batch_size): []}
        for _ in range(5):  # in turns, so that both see the same load
            for each, measured in rates.items():
                started = time.perf_counter()
                measured.append(each() / (time.perf_counter() - started))
        us, them = map(statistics.median, rates.values())
        print(f"| `{algorithm}` | {batch_size} | {us:.0f} | {them:.0f} | {us / them:.1f} |")


if __name__ == "__main__":
    main()
