"""A follower and a leader with the methods of LeRobot's, and a base for them."""

import json
from pathlib import Path

import numpy as np

NAMES = ["shoulder.pos", "elbow.pos", "gripper.pos"]
MAX_STEP = 4
SETTINGS = {
    "environment": {
        "name": "lerobot",
        "sim": False,
        "action_mode": "position",
        "max_frames": 30,
        "kwargs": {"robot": "arms.pair:Follower"},
    },
    "model": {"path": "arms.pair:Reaching"},
    "timing": {"clock": "wall"},
    "safety": {"low": [-90, -90, 0], "high": [90, 90, 100], "max_step": MAX_STEP},
    "monitors": {"idle_share": None, "stuck_sec": None},
    "train": {"residual_bound": 1},
}


class Follower:
    """Its servos are at their goals at once, unless a cube or a `wall` is in the way."""

    action_features = observation_features = dict.fromkeys(NAMES, float)
    is_connected = False
    is_calibrated = True

    def __init__(self):
        self.joints = np.array([10.0, 10.0, 40.0])
        self.cube = 0  # the gripper closes no further
        self.wall = -np.inf  # and the shoulder goes no lower
        self.sent = []
        self.on_command = lambda: None

    def connect(self, calibrate):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def get_observation(self):
        return dict(zip(NAMES, self.joints.tolist(), strict=True))

    def send_action(self, action):
        goals = [action[name] for name in NAMES]
        self.sent.append(goals)
        self.joints = np.maximum(goals, [self.wall, -np.inf, self.cube])
        with open("sent", "a") as file:
            print(json.dumps(goals), file=file)
        self.on_command()
        return action


class Passive:
    """A leader without motors. A test moves its `joints`."""

    is_connected = False
    is_calibrated = True
    newest = None

    def __init__(self):
        self.joints = [-40.0, 70.0, 100.0]
        self.polls = 0
        Passive.newest = self

    def connect(self, calibrate):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def get_action(self):
        self.polls += 1
        return dict(zip(NAMES, self.joints, strict=True))


class Motorised(Passive):
    """With torque, it is at its goals at once, however old they are."""

    feedback_features = dict.fromkeys(NAMES, float)

    def __init__(self):
        super().__init__()
        self.has_torque = False
        self.goals = [0.0, 0.0, 0.0]
        self.path = [self.joints]

    def enable_torque(self):
        self.has_torque = True
        self._follow()

    def disable_torque(self):
        self.has_torque = False

    def send_feedback(self, feedback):
        self.goals = [feedback[name] for name in NAMES]
        self._follow()

    def _follow(self):
        if self.has_torque:
            self.joints = self.goals
            self.path.append(self.joints)


def sent():
    """What a follower in another process has been sent."""
    path = Path("sent")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return np.array([json.loads(line) for line in lines]).reshape(-1, 3)


class Reaching:
    """It goes to one pose, and grips."""

    def __init__(self):
        self.metadata = {"accepts_committed": False}

    def infer(self, obs):
        return {"actions": np.tile([60.0, -30.0, 10.0], (16, 1))}
