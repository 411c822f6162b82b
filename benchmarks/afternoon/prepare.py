"""Makes what the user brings to the afternoon: demonstrations, and an ACT cloned from them."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from lerobot.cameras.opencv import OpenCVCameraConfig
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

from benchmarks.afternoon import cloning, expert, stand_ins
from benchmarks.afternoon.plan import CHECKPOINT, DATASET
from benchmarks.afternoon.table import CAMERAS, HZ, REST_DEG, SIDE, Table

_DEMONSTRATIONS = 50
_TASK = "put the cube in the bin"


def prepare() -> None:
    if not DATASET.exists():
        with tempfile.TemporaryDirectory() as scratch:
            _record(Path(scratch))
    if not CHECKPOINT.exists():
        cloning.clone(DATASET, CHECKPOINT)


def _record(scratch: Path) -> None:
    table = Table(scratch / "table")
    robot = _connect(table, scratch)
    features = hw_to_dataset_features(robot.observation_features, "observation")
    features |= hw_to_dataset_features(robot.action_features, "action")
    partial = DATASET.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    dataset = LeRobotDataset.create("local/cube-in-bin", HZ, features, partial, robot.name)
    rng = np.random.default_rng(0)
    while dataset.num_episodes < _DEMONSTRATIONS:
        for goal in np.linspace(table.angles, REST_DEG, HZ):
            table.command(goal)
        table.set_scene(rng)
        goals = expert.demonstration(table.cube, table.bin, rng)
        for goal in goals:
            seen = build_dataset_frame(features, robot.get_observation(), "observation")
            sent = build_dataset_frame(features, robot.send_action(_action(robot, goal)), "action")
            dataset.add_frame(seen | sent | {"task": _TASK})
        if table.is_success(len(goals)):
            dataset.save_episode(parallel_encoding=False)
        else:
            dataset.clear_episode_buffer()
    dataset.finalize()
    partial.rename(DATASET)


def _connect(table: Table, scratch: Path) -> SO101Follower:
    stand_ins.plug_in(table)
    stand_ins.write_calibration(scratch / "arm.json")
    cameras = {
        name: OpenCVCameraConfig(index, fps=HZ, width=SIDE, height=SIDE)
        for index, name in enumerate(CAMERAS)
    }
    config = SO101FollowerConfig(port="table", id="arm", calibration_dir=scratch, cameras=cameras)
    robot = SO101Follower(config)
    robot.connect(calibrate=False)
    return robot


def _action(robot: SO101Follower, degrees: np.ndarray) -> dict[str, float]:
    """What a leader arm at these angles would report."""
    ticks = dict(zip(robot.bus.ids, stand_ins.ticks(degrees), strict=True))
    return dict(zip(robot.action_features, robot.bus._normalize(ticks).values(), strict=True))
