"""A scripted grasp and throw."""

import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.pick_throw.env import LINK_M, MAX_FRAMES, READY_POSE, SHOULDER_M
from smoothrl.tasks.scripted import CONTROL_HZ, eased

# Where the ball comes down (m) for a shoulder speed (rad/s), measured in this scene.
_RANGE_M = (0.885, 0.998, 1.118, 1.253, 1.398, 1.556)
_SPEED = (4.5, 5.0, 5.5, 6.0, 6.5, 7.0)
_SWING_FRAME = 40
_SWING_ELBOW_RAD = 1.3
_RELEASE_RAD = 0.75  # of the shoulder


def plan(ball: Array, distance: float, bearing: float, cue_frame: int) -> Array:
    """(frames, 4) actions: reach for the ball at this x, y and z, grasp, wind up, and throw."""
    frames: Array = np.arange(1 - cue_frame, MAX_FRAMES + 1 - cue_frame, dtype=np.float32)
    _, shoulder, elbow, _ = READY_POSE
    ahead = LINK_M * (np.sin(shoulder) + np.sin(shoulder + elbow))
    below = LINK_M * (np.cos(shoulder) + np.cos(shoulder + elbow))
    ahead += (np.hypot(*ball[:2]) - ahead) * eased(frames, 0, 12)
    below += (SHOULDER_M - ball[2] - below) * eased(frames, 2, 16)
    bend = 2 * np.arccos(np.hypot(ahead, below) / (2 * LINK_M))
    yaw = np.arctan2(ball[1], ball[0]) * eased(frames, 0, 12)
    joints = np.stack([yaw, np.arctan2(ahead, below) - bend / 2, bend], axis=1)

    step_rad = np.interp(distance, _RANGE_M, _SPEED) / CONTROL_HZ
    wound_up = np.array([bearing, _RELEASE_RAD - 6 * step_rad, _SWING_ELBOW_RAD])
    shares = np.stack([eased(frames, *span) for span in ((24, 38), (24, 40), (21, 30))], axis=1)
    joints += (wound_up - joints) * shares
    swing = frames - _SWING_FRAME
    joints[:, 1] += step_rad * np.cumsum(eased(swing, 0, 6) - eased(swing, 10, 16))
    gripper = 1 - eased(frames, 15, 21) + np.clip((swing - 7) / 3, 0, 1)
    return np.column_stack([joints, gripper]).astype(np.float32)
