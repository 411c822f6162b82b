"""A scripted throw."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.throw.env import CONTROL_HZ, READY_POSE

PLAN_FRAMES = 140

# Where the ball comes down (m) for a shoulder speed (rad/s), measured in this scene.
_RANGE_M = (0.860, 1.001, 1.159, 1.335, 1.527, 1.734)
_SPEED = (2.5, 3.0, 3.5, 4.0, 4.5, 5.0)
_RELEASE_RAD = 0.7  # of the shoulder


def plan(distance: float, bearing: float, cue_frame: int) -> Array:
    """A throw at this point, as (frames, 4) actions: wind up, wait for the cue, swing, stop."""
    frames = np.arange(1, PLAN_FRAMES + 1)
    swing = frames - cue_frame
    step_rad = np.interp(distance, _RANGE_M, _SPEED) / CONTROL_HZ

    def speeding_up(start: int, length: int) -> Array:
        t = np.clip(swing - start, 0, length)
        eased = t / 2 - length / (2 * np.pi) * np.sin(np.pi * t / length)
        return np.asarray(eased + np.maximum(swing - start - length, 0))

    travel = step_rad * (speeding_up(0, 6) - speeding_up(14, 5))
    wind_up = (1 - np.cos(np.pi * np.clip(frames / 12, 0, 1))) / 2
    back = _RELEASE_RAD - 8 * step_rad - READY_POSE[1]
    gripper = np.clip((swing - 9) / 4, 0, 1)
    motion = np.stack([bearing * wind_up, back * wind_up + travel, 0.4 * travel, gripper], axis=1)
    return np.asarray(READY_POSE + motion, np.float32)
