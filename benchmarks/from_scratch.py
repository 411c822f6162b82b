"""Steps until a policy first reaches a task's threshold, beside Stable-Baselines3's.

Ours run as `smoothrl train`, with their defaults. Theirs have the RL Zoo's settings. Every 1,000
steps the newest policy of either plays the same 20 episodes without exploration.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np

from smoothrl.algorithms import mlp
from smoothrl.algorithms.table import find_algorithm
from smoothrl.storage.registry import Registry

EVERY, EPISODES = 1000, 20
THRESHOLDS = {
    "CartPole-v1": 475,
    "Pendulum-v1": -200,
    "Acrobot-v1": -100,
    "MountainCar-v0": -130,
    "MountainCarContinuous-v0": 90,
    "FrozenLake-v1": 0.6,
    "LunarLander-v3": 200,
    "InvertedPendulum-v5": 950,
    "Taxi-v4": 0,
}
ROWS = {
    "peer": [
        (task, algorithm, who)
        for task, algorithm in (
            ("CartPole-v1", "ppo"),
            ("CartPole-v1", "dqn"),
            ("Pendulum-v1", "ppo"),
        )
        for who in ("smoothrl", *["three versions old"] * (algorithm == "ppo"), "Stable-Baselines3")
    ],
    "others": [
        *(("Acrobot-v1", algorithm, "smoothrl") for algorithm in ("ppo", "dqn")),
        *(("FrozenLake-v1", algorithm, "smoothrl") for algorithm in ("ppo", "dqn")),
        *(("MountainCar-v0", algorithm, "smoothrl") for algorithm in ("ppo", "dqn")),
        ("MountainCarContinuous-v0", "ppo", "smoothrl"),
    ],
    "lander": [
        ("LunarLander-v3", algorithm, who)
        for algorithm in ("dqn", "ppo")
        for who in ("smoothrl", "Stable-Baselines3")
    ],
    "unseen": [  # no default was chosen on these
        ("Taxi-v4", "dqn", "smoothrl"),
        ("InvertedPendulum-v5", "ppo", "smoothrl"),
    ],
}
ZOO = {
    ("CartPole-v1", "ppo"): (
        8,
        100_000,
        {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": lambda left: 1e-3 * left,
            "clip_range": lambda left: 0.2 * left,
        },
    ),
    ("Pendulum-v1", "ppo"): (
        4,
        100_000,
        {
            "n_steps": 1024,
            "gae_lambda": 0.95,
            "gamma": 0.9,
            "n_epochs": 10,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
    ("CartPole-v1", "dqn"): (
        1,
        50_000,
        {
            "learning_rate": 2.3e-3,
            "batch_size": 64,
            "buffer_size": 100_000,
            "learning_starts": 1000,
            "gamma": 0.99,
            "target_update_interval": 10,
            "train_freq": 256,
            "gradient_steps": 128,
            "exploration_fraction": 0.16,
            "exploration_final_eps": 0.04,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    ("LunarLander-v3", "ppo"): (
        16,
        1_000_000,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
    ("LunarLander-v3", "dqn"): (
        1,
        100_000,
        {
            "learning_rate": 6.3e-4,
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_starts": 0,
            "target_update_interval": 250,
            "train_freq": 4,
            "gradient_steps": -1,
            "exploration_fraction": 0.12,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
}
# The robot is given the version three before the current one.
LAGGING = """
from smoothrl.run.head_selector import HeadSelector
choose = HeadSelector.choose
def older(self, index, release, stated=None):
    self._registry.refresh()
    lagging = max(0, self._registry.current - 3)
    return choose(self, index, release, lagging if stated is None else stated)
HeadSelector.choose = older
"""


def mean_return(task: str, act) -> float:
    """`act` takes the observations of all the episodes that are still going."""
    envs, total = [gymnasium.make(task) for _ in range(EPISODES)], 0.0
    seen = {env: env.reset(seed=2 * i + 1)[0] for i, env in enumerate(envs, 10**6)}
    while seen:
        for env, action in zip(list(seen), act(list(seen.values())), strict=True):
            seen[env], reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                del seen[env]
    return total / EPISODES


def ours(
    task: str, algorithm: str, seed: int, is_lagging: bool, settings: list[str]
) -> tuple[int | None, float]:
    every = EVERY
    if (task, algorithm) == ("LunarLander-v3", "ppo"):  # as long as theirs, and tried as seldom
        envs, steps, theirs = ZOO[task, algorithm]
        every, settings = envs * theirs["n_steps"], [f"train.total_timesteps={steps}", *settings]
    space, score, due, version = gymnasium.make(task).observation_space, -np.inf, every, 0

    def act(observations):
        spec, legal, layers = (
            head.spec,
            np.ones(head.spec.choices, bool),
            mlp.layers_of(head.weights),
        )
        flat = np.array([gymnasium.spaces.flatten(space, seen) for seen in observations], "f")
        outputs = mlp.forward(layers, mlp.normalised(flat, head.weights))
        actions = [spec.action(head.greedy(output, legal)) for output in outputs]
        return [int(action[0]) for action in actions] if spec.choices else actions

    with tempfile.TemporaryDirectory() as folder:
        script = f"{LAGGING * is_lagging}\nfrom smoothrl.cli.main import main; main()"
        stated = [f"environment.name={task}", f"train.algorithm={algorithm}", f"train.seed={seed}"]
        command = [
            sys.executable,
            "-c",
            script,
            "train",
            "--out",
            f"{folder}/run",
            "eval.episodes=0",
        ]
        process = subprocess.Popen(
            [*command, *stated, *settings], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        try:
            registry = Registry(Path(folder, "run"))
            while (is_going := process.poll() is None) or version < registry.latest:
                time.sleep(0.2 * (is_going and version == registry.latest))
                registry.refresh()
                if (
                    version < registry.latest
                    and (frames := registry.record(version := version + 1)["frames"]) >= due
                ):
                    loaded, due = registry.load(version), (frames // every + 1) * every
                    head = find_algorithm(loaded.spec.algorithm).head(loaded.spec, loaded)
                    if (score := mean_return(task, act)) >= THRESHOLDS[task]:
                        return frames, score
            assert process.returncode == 0, "the run failed"
            return None, score
        finally:
            process.kill()
            process.wait()


def theirs(task: str, algorithm: str, seed: int) -> tuple[int | None, float]:
    import stable_baselines3
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    class Watch(BaseCallback):
        due, score, reached = EVERY, -np.inf, None

        def _on_rollout_start(self) -> None:  # just after an update
            if self.model.num_timesteps >= self.due:
                self.due = (self.model.num_timesteps // EVERY + 1) * EVERY
                self.score = mean_return(
                    task, lambda seen: self.model.predict(np.stack(seen), deterministic=True)[0]
                )
                self.reached = self.model.num_timesteps if self.score >= THRESHOLDS[task] else None

        def _on_step(self) -> bool:
            return self.reached is None

    torch.set_num_threads(1)
    (envs, steps, settings), watch = ZOO[task, algorithm], Watch()
    kind = getattr(stable_baselines3, algorithm.upper())
    kind("MlpPolicy", make_vec_env(task, envs, seed), seed=seed, device="cpu", **settings).learn(
        steps, watch
    )
    return watch.reached, watch.score


def run(
    task: str, algorithm: str, who: str, seed: int, settings: list[str]
) -> tuple[int | None, float]:
    if who == "Stable-Baselines3":
        return theirs(task, algorithm, seed)
    return ours(task, algorithm, seed, who != "smoothrl", settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", choices=ROWS, default="peer")
    parser.add_argument("--only", default="", metavar="WORD")
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for our runs")
    arguments = parser.parse_args()
    rows = [row for row in ROWS[arguments.rows] if arguments.only in " ".join(row)]
    print(
        "| Task | Threshold | Algorithm | Whose | Mean steps | By seed |\n|---|---|---|---|---|---|"
    )
    with ProcessPoolExecutor(arguments.jobs) as pool:
        runs = {
            row: [pool.submit(run, *row, seed, arguments.set) for seed in arguments.seeds]
            for row in rows
        }
        for (task, algorithm, who), futures in runs.items():
            found = [future.result() for future in futures]
            steps = [count for count, _ in found]
            mean = f"{statistics.fmean(steps):,.0f}" if all(steps) else "-"
            each = "; ".join(
                f"{count:,}" if count else f"not reached ({score:.3g})" for count, score in found
            )
            print(
                f"| {task} | {THRESHOLDS[task]} | {algorithm} | {who} | {mean} | {each} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
