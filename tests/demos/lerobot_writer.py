"""Runs in LeRobot's environment: writes the datasets `whole` and `unfinalised` into a folder."""

import os
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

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


def record(root, lengths):
    dataset = LeRobotDataset.create("tests/demos", 30, FEATURES, root=root)
    for episode, length in enumerate(lengths):
        for frame in range(length):
            picture = np.full(CAMERA["shape"], (40 + 60 * episode, 20 + 25 * frame, 200), np.uint8)
            dataset.add_frame(
                {
                    "action": np.float32([episode, frame]) / 10,
                    "observation.state": np.float32([episode, frame]),
                    "observation.grid": np.arange(4.0).reshape(2, 2) + frame,
                    "observation.gripper": np.float32([-frame]),
                    "observation.images.top": picture,
                    "observation.images.wrist": picture,
                    "next.success": np.array([episode != 1 and frame == length - 1]),
                    "task": "reach",
                }
            )
        dataset.save_episode()
    return dataset


if __name__ == "__main__":
    record(Path(sys.argv[1], "whole"), [7, 5, 8]).finalize()
    still_open = record(Path(sys.argv[1], "unfinalised"), [4, 4])
    os._exit(0)  # as a kill does: an ordinary exit would finalise the dataset
