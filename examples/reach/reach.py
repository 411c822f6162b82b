"""A robot and a policy small enough to copy as a starting point: a point that must hit a target."""

from typing import Any

import gymnasium
import numpy as np


class Robot(gymnasium.Env[Any, Any]):
    """Actions are positions. The point must be within 2 cm of the target after 30 frames."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.target = np.zeros(2), self.np_random.uniform(-0.5, 0.5, 2)
        self.frame = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position += 0.5 * (action - self.position)
        self.frame += 1
        distance = float(np.linalg.norm(self.target - self.position))
        info = {"is_success": distance < 0.02}
        return self.observe(), -distance, self.frame == 30, False, info

    def observe(self) -> Any:
        return np.array([*self.position, *self.target, self.frame / 30], np.float32)


class Policy:
    """Glides to the target, but its calibration is off in scale and in offset."""

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        target, frame = obs["state"][2:4], obs["state"][4] * 30
        progress = np.clip((frame + np.arange(1, 17)) / 20, 0, 1)[:, None]
        return {"actions": progress**2 * (3 - 2 * progress) * (0.97 * target + [0.019, -0.008])}
