"""A scripted demonstrator for the cube transfer, since gym-aloha has none."""

from collections.abc import Iterator

import numpy as np

from benchmarks.from_cameras.aloha import Aloha
from smoothrl.tasks.camera_cloning import Demo, columns

# A ViperX, in metres.
_BASE_X = 0.469  # the left arm's is negative
_BASE_Y = 0.5
_SHOULDER_Z = 0.127
_UPPER_ARM = np.hypot(0.05955, 0.3)
_UPPER_ARM_RAD = np.arctan2(0.3, 0.05955)  # above the horizontal, when the shoulder is at 0
_FOREARM = 0.3
_HAND = 0.21  # from the wrist to between the fingers

_MEETING_M = np.array([0, 0.5, 0.25])
_MEETING_SPREAD_M = 0.02
_WOBBLE_RAD = 0.02
_STEEP_RAD = 1.1  # the pitch at which the cube is picked up
_LAST_FRAME = 140  # at the highest speed


def demonstrations(robot: Aloha) -> Iterator[Demo]:
    """The successes. Each has its own speed and meeting place, and the joints are shaken.

    The actions are those that were meant, so that they also show the way back to the plan.
    """
    rng = np.random.default_rng(0)
    while True:
        seen = [robot.reset(seed=int(rng.integers(2**31)))[0]]
        cube = robot.physics.data.qpos[-7:-4].copy()
        meeting = _MEETING_M + rng.uniform(-_MEETING_SPREAD_M, _MEETING_SPREAD_M, 3)
        left, right = _waypoints(seen[0]["state"], cube, meeting)
        speed = rng.uniform(0.8, 1)
        wobble = np.zeros(robot.action_space.shape)
        actions = []
        is_over = False
        while not is_over:
            frame = speed * (len(actions) + 1)
            wobble = 0.9 * wobble + _WOBBLE_RAD * np.sqrt(0.19) * rng.standard_normal(len(wobble))
            action = np.concatenate([_between(left, frame), _between(right, frame)])
            actions.append(action.clip(robot.action_space.low, robot.action_space.high))
            observation, success, *endings, _ = robot.step(actions[-1] + wobble)
            seen.append(observation)
            is_over = any(endings)
        if success:
            yield columns(np.array(seen), np.array(actions, np.float32))


def _waypoints(start: np.ndarray, cube: np.ndarray, meeting: np.ndarray) -> tuple[dict, dict]:
    """Each arm's six joints and gripper, by frame."""
    above = (*cube[:2], 0.12)
    on = (*cube[:2], 0.015)
    right = {
        0: start[7:],
        35: _pose(1, above, _STEEP_RAD, opening=1),
        55: _pose(1, on, _STEEP_RAD, opening=1),
        62: _pose(1, on, _STEEP_RAD, opening=1),
        72: _pose(1, on, _STEEP_RAD, opening=0),
        105: _pose(1, meeting, 0, opening=0),
    }
    waiting = meeting - (0.12, 0, 0)
    holding = meeting - (0.01, 0, 0)
    left = {
        0: start[:7],
        60: _pose(-1, waiting, 0, opening=1, turn=np.pi / 2),
        105: _pose(-1, waiting, 0, opening=1, turn=np.pi / 2),
        128: _pose(-1, holding, 0, opening=1, turn=np.pi / 2),
        _LAST_FRAME: _pose(-1, holding, 0, opening=0, turn=np.pi / 2),
    }
    return left, right


def _pose(side: int, point: tuple, pitch: float, opening: float, turn: float = 0) -> np.ndarray:
    """The joints that put the fingers at a point, pitched down so far. The right side is 1."""
    forward = _BASE_X - side * point[0]
    sideways = side * (_BASE_Y - point[1])
    out = np.hypot(forward, sideways) - _HAND * np.cos(pitch)
    up = point[2] - _SHOULDER_Z + _HAND * np.sin(pitch)
    reach = np.hypot(out, up)
    upper = np.arctan2(up, out) + np.arccos(
        (_UPPER_ARM**2 + reach**2 - _FOREARM**2) / (2 * _UPPER_ARM * reach)
    )
    fore = np.arctan2(up - _UPPER_ARM * np.sin(upper), out - _UPPER_ARM * np.cos(upper))
    shoulder = _UPPER_ARM_RAD - upper
    elbow = -fore - shoulder
    waist = np.arctan2(sideways, forward)
    return np.array([waist, shoulder, elbow, 0, pitch + fore, turn, opening])


def _between(waypoints: dict, frame: float) -> np.ndarray:
    """It comes to rest at each waypoint."""
    poses = list(waypoints.values())
    place = np.interp(frame, list(waypoints), range(len(poses)))
    first = min(int(place), len(poses) - 2)
    share = place - first
    return poses[first] + share**2 * (3 - 2 * share) * (poses[first + 1] - poses[first])
