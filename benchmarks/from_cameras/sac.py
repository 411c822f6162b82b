"""LeRobot's own SAC from pixels, which is HIL-SERL's learner, with nobody to intervene.

It has no base and no delay. Half of each batch is from the demonstrations, as in HIL-SERL.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.gaussian_actor.configuration_gaussian_actor import GaussianActorConfig
from lerobot.policies.gaussian_actor.modeling_gaussian_actor import GaussianActorPolicy
from lerobot.rl.algorithms.sac import SACAlgorithm, SACAlgorithmConfig
from lerobot.rl.buffer import ReplayBuffer
from lerobot.rl.data_sources.data_mixer import OnlineOfflineMixer
from lerobot.rl.trainer import RLTrainer

from benchmarks.common.figures import TRIALS
from benchmarks.from_cameras import suite
from benchmarks.from_cameras.arm import Arm
from benchmarks.from_cameras.lerobot_arm import KEYS
from benchmarks.from_cameras.plan import SAC_EPISODES
from benchmarks.from_cameras.scripted import demonstrations
from benchmarks.from_cameras.views import CAMERAS, SIDE
from benchmarks.harness.experiment import Figures
from smoothrl.core import seeds

_BATCH = 64  # LeRobot's examples have 256, on a GPU
_DISCOUNT = 0.97  # as in its HIL-SERL examples, like the temperature
_TEMPERATURE = 0.01


class Sac:
    """LeRobot's policy and trainer, with one buffer of demonstrations and one of its own."""

    def __init__(self, demos: list[Mapping[str, np.ndarray]], capacity: int) -> None:
        states = np.concatenate([demo["state"] for demo in demos])
        self._mean = states.mean(axis=0)
        self._scale = states.std(axis=0)
        inputs = {
            KEYS[name]: PolicyFeature(FeatureType.VISUAL, (3, SIDE, SIDE)) for name in CAMERAS
        }
        inputs[KEYS["state"]] = PolicyFeature(FeatureType.STATE, (4,))
        config = GaussianActorConfig(
            input_features=inputs,
            output_features={"action": PolicyFeature(FeatureType.ACTION, (4,))},
            freeze_vision_encoder=False,  # it is LeRobot's small CNN, and not a pretrained one
        )
        self._policy = GaussianActorPolicy(config)
        settings = SACAlgorithmConfig(
            policy_config=config, discount=_DISCOUNT, temperature_init=_TEMPERATURE
        )
        self._online = _buffer(capacity, list(inputs))
        shown = _buffer(len(states), list(inputs))
        for demo in demos:
            length = len(demo["actions"])
            seen = [self._tensors({name: demo[name][t] for name in KEYS}) for t in range(length)]
            for t, action in enumerate(demo["actions"]):
                is_last = t == length - 1
                after = seen[t if is_last else t + 1]
                shown.add(seen[t], torch.tensor(action)[None], is_last, after, is_last, False)
        mixer = OnlineOfflineMixer(self._online, shown, online_ratio=0.5)
        self._trainer = RLTrainer(SACAlgorithm(self._policy, settings), mixer, _BATCH)

    def play(self, arm: Arm, seed: int, learns: bool) -> bool:
        """One episode, with an update after each frame if it `learns`."""
        seen = self._tensors(arm.reset(seed=seed)[0])
        is_over = False
        while not is_over:
            with torch.no_grad():
                output = self._policy({"state": seen})
            action = output["action"] if learns else output["action_mean"].tanh()
            observation, reward, terminated, truncated, _ = arm.step(action[0].numpy())
            after = self._tensors(observation)
            is_over = terminated or truncated
            if learns:
                self._online.add(seen, action, reward, after, terminated, truncated)
                if len(self._online) >= self._policy.config.online_step_before_learning:
                    self._trainer.training_step()
            seen = after
        return bool(reward)

    def _tensors(self, observation: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
        arrays = {KEYS[name]: observation[name].transpose(2, 0, 1) / 64 - 2 for name in CAMERAS}
        arrays[KEYS["state"]] = (observation["state"] - self._mean) / self._scale
        return {
            key: torch.tensor(array[None], dtype=torch.float32) for key, array in arrays.items()
        }


def run(name: str, seed: int) -> Figures:
    """Its actions are always deltas, which HIL-SERL is made for."""
    torch.manual_seed(seed)
    kwargs: dict[str, Any] = suite.TASKS[name].kwargs | {"targets": False}
    sac = Sac(demonstrations(kwargs), SAC_EPISODES * kwargs["frames"])
    with Arm(**kwargs) as arm:
        starts = [seeds.start_seed(seed, i, training=True) for i in range(SAC_EPISODES)]
        outcomes = "".join(str(int(sac.play(arm, start, learns=True))) for start in starts)
        starts = [seeds.start_seed(seed, i, training=False) for i in range(TRIALS)]
        successes = sum(sac.play(arm, start, learns=False) for start in starts)
    final = {"success": successes / TRIALS, "trials": TRIALS}
    return {"final": final, "outcomes": outcomes, "rollbacks": 0}


def _buffer(capacity: int, keys: list[str]) -> ReplayBuffer:
    return ReplayBuffer(capacity, "cpu", keys)
