"""Runs in LeRobot's environment: writes the datasets `whole` and `unfinalised` into a folder.

With an older LeRobot first on the path, it writes only `whole`, in format v2.1.
"""

import os
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

CAMERA = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
    "observation.state": {"dtype": "float32", "shape": (2,), "names": ["episode", "frame"]},
    "observation.grid": {"dtype": "float64", "shape": (2, 2), "names": None},
    "observation.gripper": {"dtype": "float32", "shape": (1,), "names": None},
    "observation.images.top": {"dtype": "video", **CAMERA},
    "observation.images.wrist": {"dtype": "image", **CAMERA},
    "next.success": {"dtype": "bool", "shape": (1,), "names": None},
}


def add_frame(dataset, frame):
    if CODEBASE_VERSION == "v2.1":
        dataset.add_frame(frame, task="reach")
    else:
        dataset.add_frame(frame | {"task": "reach"})


def record(root, lengths):
    dataset = LeRobotDataset.create("tests/demos", 30, FEATURES, root=root)
    for episode, length in enumerate(lengths):
        for frame in range(length):
            picture = np.full(CAMERA["shape"], (40 + 60 * episode, 20 + 25 * frame, 200), np.uint8)
            add_frame(
                dataset,
                {
                    "action": np.float32([episode, frame]) / 10,
                    "observation.state": np.float32([episode, frame]),
                    "observation.grid": np.arange(4.0).reshape(2, 2) + frame,
                    "observation.gripper": np.float32([-frame]),
                    "observation.images.top": picture,
                    "observation.images.wrist": picture,
                    "next.success": np.array([episode != 1 and frame == length - 1]),
                },
            )
        dataset.save_episode()
    return dataset


if __name__ == "__main__":
    whole = record(Path(sys.argv[1], "whole"), [7, 5, 8])
    if CODEBASE_VERSION == "v2.1":
        sys.exit()
    whole.finalize()
    still_open = record(Path(sys.argv[1], "unfinalised"), [4, 4])
    os._exit(0)  # as a kill does: an ordinary exit would finalise the dataset
