"""A policy that samples its chunks, with the arm's lengths a little wrong. Put yours here."""

from typing import Any

import numpy as np

LINKS = (0.29, 0.262)  # m
HORIZON = 16  # rows of a chunk


class Policy:
    """Moves the joints toward a pose that reaches the target, with a little noise."""

    def infer(self, obs: dict[str, Any]) -> dict[str, Any]:
        """`actions` has a row for each of the next control steps."""
        x, y = obs["target"]
        upper, lower = LINKS
        elbow = np.arccos(np.clip((x**2 + y**2 - upper**2 - lower**2) / (2 * upper * lower), -1, 1))
        shoulder = np.arctan2(y, x) - np.arctan2(
            lower * np.sin(elbow), upper + lower * np.cos(elbow)
        )
        goal = np.random.normal([shoulder, elbow], 0.01)
        left = 0.85 ** np.arange(1, HORIZON + 1)[:, None]
        return {"actions": goal + left * (obs["state"] - goal)}

    def infer_batch(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Optional. With it, the head chooses among several chunks from one call."""
        return [self.infer(obs) for obs in batch]
