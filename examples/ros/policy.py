"""A base for the pretend arm. It glides to the goal, but its calibration is off."""

from typing import Any

import numpy as np


class Policy:
    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        aim = 0.97 * obs["goal"] + [0.019, -0.008]
        left = 0.85 ** np.arange(1, 17)[:, None]
        return {"actions": aim + left * (obs["state"] - aim)}
