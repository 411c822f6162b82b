"""Stable-Baselines3's TD3 as a residual on each step of the throw, under the same delay."""

from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import TD3
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.harness.experiment import Figures
from benchmarks.paper.ablations import BUDGET
from benchmarks.paper.trial import TRIALS
from smoothrl.control.scheduler import Scheduler
from smoothrl.core import seeds
from smoothrl.core.timing import Timing
from smoothrl.records.actions import ActionSpace
from smoothrl.tasks.throw.base import ThrowBase
from smoothrl.tasks.throw.env import CONTROL_HZ, ThrowEnv

_BOUND = np.array([0.02, 0.05, 0.05, 0], np.float32)


class Residual(gymnasium.Env[Any, Any]):
    """It sees the present state and the base's action. As for us, the release ends its part."""

    action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
    observation_space = gymnasium.spaces.Box(-100, 100, (14,), np.float32)

    def __init__(self, seed: int, training: bool) -> None:
        self._env = ThrowEnv()
        self._base = ThrowBase()
        unbounded = np.full(4, np.inf, np.float32)
        space = ActionSpace(-unbounded, unbounded, ["position"] * 4)
        self._scheduler = Scheduler(Timing(CONTROL_HZ, BUDGET, BUDGET), space)
        self._scheduler.absorbs_offsets = True
        self._seed = seed
        self._training = training
        self.outcomes = ""

    def reset(self, **_: Any) -> Any:
        self._scheduler.reset()
        start = seeds.start_seed(self._seed, len(self.outcomes), training=self._training)
        return self._observe(self._env.reset(seed=start)[0]), {}

    def step(self, residual: Any) -> Any:
        while True:
            # It adds up, as ours does, so that both can move the arm equally far.
            self._scheduler.shift(_BOUND / BUDGET * np.append(residual, np.float32(0)))
            action = self._scheduler.command().proposed
            state, _, terminated, truncated, info = self._env.step(action)
            self._scheduler.advance(action)
            observation = self._observe(state)
            is_over = terminated or truncated
            if is_over:
                self.outcomes += str(int(info["is_success"]))
            if is_over or not info["outcome_fixed"]:
                return observation, float(info["is_success"]), is_over, False, {}

    def _observe(self, state: Any) -> Any:
        if request := self._scheduler.request():
            known = {} if request.committed is None else {"committed_actions": request.committed}
            chunk = self._base.infer({"state": state, **known})["actions"]
            self._scheduler.accept(request, chunk, np.zeros((BUDGET, 4), np.float32))
        return np.concatenate([state, self._scheduler.command().proposed])


def td3(seed: int) -> Figures:
    env = Residual(seed, training=True)
    normalised = VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False)
    noise = NormalActionNoise(np.zeros(3), np.full(3, 0.3))
    options = {"action_noise": noise, "policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 128}
    model = TD3(
        "MlpPolicy", normalised, 3e-4, learning_starts=0, seed=seed, device="cpu", **options
    )
    for actor in (model.actor, model.actor_target):  # like ours, it starts as the base
        for parameter in actor.mu[-2].parameters():
            torch.nn.init.zeros_(parameter)
    for gradient_steps, episodes in ((0, 50), (1, 250)):  # the warm-up, and then training
        model.gradient_steps = gradient_steps
        model.learn(10**9, StopTrainingOnMaxEpisodes(episodes), reset_num_timesteps=False)
    trials = Residual(seed, training=False)
    while len(trials.outcomes) < TRIALS:
        observation, _ = trials.reset()
        is_over = False
        while not is_over:
            action = model.predict(normalised.normalize_obs(observation), deterministic=True)[0]
            observation, _, is_over, *_ = trials.step(action)
    final = {"success": trials.outcomes.count("1") / TRIALS, "trials": TRIALS}
    return {"final": final, "outcomes": env.outcomes}
