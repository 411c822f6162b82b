"""A user's desk: an SO-101 on stand-in servos, three webcams, and a dataset recorded with them."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from in_lerobot.hardware import CALIBRATION, Servos
from lerobot.cameras.opencv import OpenCVCamera

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
NAMES = [f"{joint}.pos" for joint in JOINTS]
SIDE = 64
DEVICES = {"top": 2, "wrist": 0}  # and 1 is a laptop's own
PROMPT = "put the cube: #2, in the bin"
FRAMES = 24
REACH = np.array([200, 150, -120, 90, 0, 300])  # ticks from the middle, where the servos start


def picture(device):
    """A scene of its own, with a sensor's noise."""
    blocks = np.random.default_rng(device).integers(30, 220, (8, 8, 3))
    scene = np.kron(blocks, np.ones((SIDE // 8, SIDE // 8, 1)))
    return (scene + np.random.randint(3, size=scene.shape)).astype(np.uint8)


def plug_in(patch, devices=(0, 1, 2)):
    connected = set()
    methods = {
        "find_cameras": staticmethod(lambda: [{"id": device} for device in devices]),
        "connect": lambda camera: connected.add(camera),
        "disconnect": lambda camera: connected.discard(camera),
        "is_connected": property(lambda camera: camera in connected),
        "read_latest": lambda camera: picture(int(camera.index_or_path)),
    }
    for name, method in methods.items():
        patch.setattr(OpenCVCamera, name, method)
    return Servos(patch)


def calibrate(file, **changes):
    stored = {name: CALIBRATION | changes | {"id": i + 1} for i, name in enumerate(JOINTS)}
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(json.dumps(stored))


def readings(ticks, use_degrees):
    """What the arm reports at these ticks (N, 6)."""
    joints = (ticks - 500) * 360 / 4095 if use_degrees else ticks / 5 - 100
    return np.float32(np.hstack([joints[:, :5], ticks[:, 5:] / 10]))


def record(root, use_degrees=True):
    """Returns every frame's state."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    joints = {"dtype": "float32", "shape": (6,), "names": NAMES}
    camera = {"dtype": "image", "shape": (SIDE, SIDE, 3), "names": ["height", "width", "channels"]}
    features = {"action": joints, "observation.state": joints}
    features |= {f"observation.images.{name}": camera for name in DEVICES}
    dataset = LeRobotDataset.create("tests/desk", 10, features, root, "so_follower")
    every_state = []
    for share in (0.7, 0.8, 0.9, 1):
        ticks = np.rint(500 + share * np.linspace(0, 1, FRAMES + 1)[:, None] * REACH)
        ticks[1::2, 4] += 1  # a servo at rest still flickers
        states = readings(ticks, use_degrees)
        for state, action in pairwise(states):
            frame = {f"observation.images.{name}": picture(at) for name, at in DEVICES.items()}
            dataset.add_frame(
                frame | {"observation.state": state, "action": action, "task": PROMPT}
            )
        dataset.save_episode()
        every_state.append(states[:-1])
    dataset.finalize()
    return np.concatenate(every_state)
