"""A Meta-World task as the robot, and its scripted expert, miscalibrated, as the base."""

import warnings
from typing import Any

import gymnasium
import metaworld
import numpy as np
from metaworld.policies import ENV_POLICY_MAP

warnings.filterwarnings("ignore", module="metaworld")  # the experts complain of their own gains


class Robot(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Meta-World ignores reset's seed, and cycles through 50 starts. This draws one per seed."""

    def __init__(self, task: str = "pick-place-v3") -> None:
        benchmark = metaworld.MT1(task, seed=0)
        env = benchmark.train_classes[task]()
        env.set_task(benchmark.train_tasks[0])
        env._freeze_rand_vec, env.seeded_rand_vec = False, True
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.unwrapped.np_random = np.random.default_rng(seed)
        return self.env.reset()


class Expert:
    """Repeats the expert's action for a whole chunk, with a constant error in x."""

    def __init__(self, task: str = "pick-place-v3", error: float = 0.2, horizon: int = 8) -> None:
        self._expert = ENV_POLICY_MAP[task]()
        self._error = np.array([error, 0, 0, 0])
        self._horizon = horizon

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        action = self._expert.get_action(obs["state"]) + self._error
        return {"actions": np.tile(action, (self._horizon, 1))}
