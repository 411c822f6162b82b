"""A script in place of the person who demonstrates. It knows where the cube is."""

import numpy as np

from benchmarks.afternoon.table import HZ, JOINTS, REST_DEG

_PAN_X_M = 0.0388  # the arm's dimensions, as in so101.xml
_SHOULDER_M = np.array([0.0304, 0.1166])  # out from the pan's axis, and up from the table
_UPPER_ARM_M = np.array([0.028, 0.1126])
_FOREARM_M = np.array([0.1349, 0.0052])
_HAND_M = 0.1592  # from the wrist's axis to the fingertips
_GRASP_OUT_M = 0.016  # from the hand's axis to the cube, which clears the fixed finger

_OPEN_DEG = 35
_SHUT_DEG = -2  # past the cube's face, so that the jaw squeezes
_PACE = (0.9, 1.15)  # of the durations below
_WORKPLACE_M = np.array([0.22, -0.03])  # where a person reaches first, and then corrects by eye
_ROUGH_M = 0.012  # the spread of that first reach
_AIM_M = 0.002  # the spread of a person's aim at the cube
_WOBBLE_M = 0.005  # and at any other point
_TWIST_DEG = 4  # and of how they turn the wrist


def demonstration(cube: np.ndarray, bin_: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The joints' goals at each frame (T, 6), in degrees."""
    roughly = _WORKPLACE_M + rng.normal(0, _ROUGH_M, 2)
    at_cube = cube[:2] + rng.normal(0, _AIM_M, 2)
    near_cube = cube[:2] + rng.normal(0, _WOBBLE_M, 2)
    at_bin = bin_[:2] + rng.normal(0, _WOBBLE_M, 2)
    moves = [  # seconds, and the pose after them
        (0.5, _pose(roughly, 0.06, _OPEN_DEG)),
        (0.5, _pose(near_cube, 0.04, _OPEN_DEG)),
        (0.5, _pose(at_cube, 0.008, _OPEN_DEG)),
        (0.4, _pose(at_cube, 0.006, _SHUT_DEG)),
        (0.4, _pose(at_cube, 0.065, _SHUT_DEG)),
        (0.7, _pose(at_bin, 0.06, _SHUT_DEG)),
        (0.3, _pose(at_bin, 0.055, _OPEN_DEG)),
        (0.4, _pose(at_bin, 0.07, _OPEN_DEG)),
    ]
    twist = np.zeros(len(JOINTS))
    twist[JOINTS.index("wrist_roll")] = rng.normal(0, _TWIST_DEG)
    pace = rng.uniform(*_PACE)
    goals = [np.array(REST_DEG)]
    for seconds, pose in moves:
        start = goals[-1]
        shares = np.linspace(0, 1, round(seconds * pace * HZ) + 1)[1:]
        goals += [
            start + (pose + twist - start) * (1 - np.cos(np.pi * share)) / 2 for share in shares
        ]
    return np.array(goals[1:])


def _pose(place: np.ndarray, height_m: float, jaw_deg: float) -> np.ndarray:
    """The angles at which the hand points down, with its fingertips around that place."""
    x = place[0] - _PAN_X_M
    y = place[1]
    wrist = np.array([np.hypot(x, y) - _GRASP_OUT_M, height_m + _HAND_M]) - _SHOULDER_M
    upper, fore, reach = np.linalg.norm([_UPPER_ARM_M, _FOREARM_M, wrist], axis=1)
    above_line = np.arccos((upper**2 + reach**2 - fore**2) / (2 * upper * reach))
    below_line = np.arccos((fore**2 + reach**2 - upper**2) / (2 * fore * reach))
    lift = _slope(_UPPER_ARM_M) - _slope(wrist) - above_line
    pitch = _slope(_FOREARM_M) - _slope(wrist) + below_line
    radians = [-np.arctan2(y, x), lift, pitch - lift, np.pi / 2 - pitch, 0]
    return np.append(np.degrees(radians), jaw_deg)


def _slope(vector: np.ndarray) -> float:
    return np.arctan2(vector[1], vector[0])
