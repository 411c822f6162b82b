"""Stable-Baselines3's SAC as a residual on each step, with the same base, delay and episodes."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.common.figures import TRIALS
from benchmarks.from_states.plan import SAC_SEARCH
from benchmarks.from_states.policies import make_base
from benchmarks.from_states.robots import make_robot
from benchmarks.from_states.suite import BUDGET
from benchmarks.harness.experiment import Figures
from benchmarks.harness.records import COMMITTED, Records
from smoothrl.core import seeds


class Residual(gymnasium.Env[Any, Any]):
    """It sees the newest state, and the base's action for this frame."""

    def __init__(self, task: str, bound: float, seed: int, training: bool) -> None:
        self._robot = make_robot(task)
        self._base = make_base(task)
        self._bound = bound
        self._seed = seed
        self._training = training
        self.outcomes = ""
        self.action_space = self._robot.action_space
        size = self._robot.observation_space.shape[0] + self.action_space.shape[0]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def reset(self, **_: Any) -> Any:
        start = seeds.start_seed(self._seed, len(self.outcomes), training=self._training)
        self._rows = deque[Any]()
        self._frame = 0
        return self._observe(self._robot.reset(seed=start)[0]), {}

    def step(self, residual: Any) -> Any:
        action = np.clip(self._rows.popleft() + self._bound * residual, -1, 1)
        state, reward, terminated, truncated, _ = self._robot.step(action)
        self._frame += 1
        if terminated or truncated:
            self.outcomes += str(int(reward))
        return self._observe(state), reward, terminated, truncated, {}

    def _observe(self, state: Any) -> Any:
        if self._frame % BUDGET == 0:
            self._rows.extend(self._base.sample(state[None])[0, len(self._rows) : 2 * BUDGET])
        return np.concatenate([state, self._rows[0]])


def sac(task: str, seed: int, settings: dict[str, Any]) -> Figures:
    options = dict(settings)
    bound = options.pop("bound")
    env = Residual(task, bound, seed, training=True)
    normalised = VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False)
    options |= {"policy_kwargs": {"net_arch": [128, 128]}, "train_freq": 2, "learning_starts": 0}
    model = SAC("MlpPolicy", normalised, seed=seed, device="cpu", **options)
    with torch.no_grad():  # like ours, it starts as the base, with little noise
        for layer, bias in ((model.actor.mu, 0), (model.actor.log_std, -1.5)):
            layer.weight.zero_()
            layer.bias.fill_(bias)
    for gradient_steps, episodes in ((0, 50), (1, 250)):  # the warm-up, and then training
        model.gradient_steps = gradient_steps
        model.learn(10**9, StopTrainingOnMaxEpisodes(episodes), reset_num_timesteps=False)
    trials = Residual(task, bound, seed, training=False)
    while len(trials.outcomes) < TRIALS:
        observation, _ = trials.reset()
        is_over = False
        while not is_over:
            action = model.predict(normalised.normalize_obs(observation), deterministic=True)[0]
            observation, _, terminated, truncated, _ = trials.step(action)
            is_over = terminated or truncated
    final = {"success": trials.outcomes.count("1") / TRIALS, "trials": TRIALS}
    return {"final": final, "outcomes": env.outcomes, "settings": settings}


def best_of_search(task: str, seed: int) -> Figures:
    """With the settings that did best in the committed records of the search."""
    records = Records(COMMITTED)
    search = [records.find("from_states", f"sac-search {i}") for i in range(len(SAC_SEARCH))]
    best = max(search, key=lambda record: record["final"]["success"])
    return sac(task, seed, best["settings"])
