"""A simulated arm with two joints, whose tip must end on a target. Replace it with yours."""

from typing import Any

import gymnasium
import numpy as np

LINKS = (0.30, 0.25)  # m
HOME = (0.0, 1.5)  # rad
FRAMES = 36  # of an episode
TOLERANCE = 0.015  # m: the miss that still succeeds


def tip(joints: Any) -> Any:
    angles = np.cumsum(joints)
    return np.array([LINKS @ np.cos(angles), LINKS @ np.sin(angles)])


class Robot(gymnasium.Env[Any, Any]):
    """An action is a position for each joint."""

    action_space = gymnasium.spaces.Box(np.array([-1.5, 0.3], "f"), np.array([1.5, 2.7], "f"))
    observation_space = gymnasium.spaces.Dict(
        state=gymnasium.spaces.Box(-np.pi, np.pi, (2,)),
        target=gymnasium.spaces.Box(-1, 1, (2,)),
    )

    def __init__(self) -> None:
        self.metadata = {"action_names": ["shoulder", "elbow"], "action_units": "rad"}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Bring the robot to its start, and say which command holds it there."""
        super().reset(seed=seed)
        self.joints = np.array(HOME)
        self.frame = 0
        self.target = tip(HOME + self.np_random.uniform(-0.6, 0.6, 2))
        return self.get_observation(), {"executed_action": self.joints.copy()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Send one command, and return at once: smoothrl keeps the time."""
        self.joints += 0.5 * (action - self.joints)
        self.frame += 1
        miss = float(np.linalg.norm(tip(self.joints) - self.target))
        info = {"is_success": miss < TOLERANCE}
        return self.get_observation(), -miss, self.frame == FRAMES, False, info

    def get_observation(self) -> dict[str, Any]:
        """Read the sensors, and move nothing. A camera is one more key, of uint8 (H, W, 3)."""
        return {"state": self.joints.astype(np.float32), "target": self.target.astype(np.float32)}

    def safe_stop(self) -> None:
        """Bring a real robot to rest here. It may be called from another thread."""
