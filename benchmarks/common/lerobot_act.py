"""Writes a LeRobot dataset, and trains a small ACT on it with lerobot-train."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

_NAME = "local/act-pixels"
SMALL_ACT = {
    "type": "act",
    "pretrained_backbone_weights": "null",
    "chunk_size": 16,
    "n_action_steps": 16,
    "dim_model": 64,
    "n_heads": 4,
    "dim_feedforward": 256,
    "n_encoder_layers": 1,
    "pre_norm": "true",
    "use_vae": "false",
    "dropout": 0,
    "optimizer_lr": 2e-3,
    "optimizer_lr_backbone": 2e-4,
    "push_to_hub": "false",
}


def record(
    episodes: Iterable[list[dict[str, Any]]],
    cameras: Sequence[str],
    side: int,
    fps: int,
    folder: Path,
) -> None:
    """Of Meta-World's arm. A frame has LeRobot's keys."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    vector = {"dtype": "float32", "shape": (4,), "names": ["x", "y", "z", "gripper"]}
    image = {"dtype": "image", "shape": (side, side, 3), "names": ["height", "width", "channels"]}
    features = {"observation.state": vector, **dict.fromkeys(cameras, image), "action": vector}
    dataset = LeRobotDataset.create(_NAME, fps, features, partial, "sawyer", use_videos=False)
    for frames in episodes:
        for frame in frames:
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()
    partial.rename(folder)


def train(demos: Path, folder: Path, steps: int, batch_size: int) -> None:
    """Into folder/pretrained_model. It goes on from the last checkpoint, if there is one."""
    last = folder / "checkpoints" / "last" / "pretrained_model"
    if last.exists():
        options = {"config_path": last / "train_config.json", "resume": "true"}
    else:
        shutil.rmtree(folder, ignore_errors=True)
        options = {f"policy.{key}": value for key, value in SMALL_ACT.items()} | {
            "dataset.repo_id": _NAME,
            "dataset.root": demos,
            "dataset.use_imagenet_stats": "false",
            "output_dir": folder,
            "batch_size": batch_size,
            "save_freq": 500,
            "log_freq": 250,
        }
    options["steps"] = steps
    options["policy.device"] = "cuda" if torch.cuda.is_available() else "cpu"
    options["num_workers"] = 4 if torch.cuda.is_available() else 0
    flags = [f"--{key}={value}" for key, value in options.items()]
    subprocess.run([sys.executable, "-m", "lerobot.scripts.lerobot_train", *flags], check=True)
    copy = shutil.copytree(last, folder / "partial", dirs_exist_ok=True)
    copy.rename(folder / "pretrained_model")
