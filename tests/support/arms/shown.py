"""A calibrated arm with two cameras, its demonstrations, and a base that knows their ranges."""

import json
from pathlib import Path

import gymnasium
import numpy as np

NAMES = ["pan", "lift", "grip"]
ENDS = np.float32([[-40, 10, 0], [50, 70, 90]])  # where every demonstration starts, and ends
FRAMES = 31
SETTINGS = {
    "environment": {"sim": False, "action_mode": "position", "max_frames": 300},
    "safety": {"low": [-50, 0, 0], "high": [60, 80, 100], "max_step": 5},
    "monitors": {"stale_frame_sec": None},
    "train": {"residual_bound": 1, "demos": ["demos"]},
    "control": {"port": 0},
    "logging": {"backends": []},
}


def view(scene, width=32):
    blocks = np.random.default_rng(scene).integers(30, 220, (8, 8, 3))
    return np.kron(blocks, np.ones((4, width // 8, 1))).astype(np.uint8)


def demonstrate(scale=1.0, cameras=("top", "wrist"), width=32, fps=30, joints=3):
    Path("demos").mkdir()
    poses = scale * np.linspace(*ENDS, FRAMES)[:, :joints]
    pictures = {name: np.stack([view(i, width)] * FRAMES) for i, name in enumerate(cameras)}
    for number in range(3):
        np.savez(f"demos/{number}.npz", observations=poses, actions=poses, fps=fps, **pictures)


def describe_dataset(folder, **info):
    """Only its meta/info.json."""
    Path(folder, "meta").mkdir(parents=True)
    joints = {"dtype": "float32", "shape": [3]}
    usual = {"codebase_version": "v3.0", "total_frames": 9, "total_episodes": 1, "fps": 30}
    usual["features"] = {"action": joints, "observation.state": joints}
    Path(folder, "meta/info.json").write_text(json.dumps(usual | info))


class Arm(gymnasium.Env):
    """It keeps every call that might move it."""

    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def __init__(self, pose=ENDS[0], scenes=(0, 1)):
        joint = {"unit": "degrees", "middle_deg": 0, "span_deg": 200, "tick_deg": 0.01}
        calibration = dict.fromkeys(NAMES, joint | {"is_reversed": False})
        self.metadata = {"action_names": NAMES, "state_names": NAMES, "calibration": calibration}
        self.pose = np.float32(pose)
        self.scenes = scenes
        self.moves = []

    def get_observation(self):
        return {"state": self.pose, "top": view(self.scenes[0]), "wrist": view(self.scenes[1])}

    def reset(self, *, seed=None, options=None):
        self.moves.append("reset")
        return self.get_observation(), {"executed_action": self.pose}

    def step(self, action):
        self.moves.append("step")
        return self.get_observation(), 0.0, False, False, {}

    def safe_stop(self):
        pass


class Cloned:
    """It goes to where the demonstrations start."""

    def __init__(self, ends=ENDS):
        self.metadata = {"state_low": ends[0], "state_high": ends[1]}

    def infer(self, obs):
        return {"actions": np.tile(ENDS[0], (100, 1))}
