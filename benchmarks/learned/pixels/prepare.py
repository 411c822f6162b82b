"""Records demonstrations of push from pixels, and trains an ACT on them with lerobot-train.

.venv-lerobot/bin/python benchmarks/learned/pixels/prepare.py

It needs lerobot[dataset]==0.6.1, accelerate and metaworld==3.1.2. Run again, it keeps a finished
dataset, and trains on from the last checkpoint. To train longer, raise STEPS and delete
runs/learned/act-pixels/pretrained_model.
"""

import itertools
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from robot import IMAGE, SIDE, STATE, Push

HERE = Path(__file__).resolve().parent
WORK = HERE.parents[2] / "runs" / "learned"
CONFIG = yaml.safe_load((HERE / "config.yaml").read_text())
NAME = "local/act-pixels"
DEMOS, STEPS = 100, 4000
ACT = {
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


def scripted() -> Iterator[list[dict[str, Any]]]:
    """The expert's successes. It has a speed of its own in each episode, and a wobbling hand."""
    rng = np.random.default_rng(0)
    with Push(**CONFIG["environment"]["kwargs"]) as robot:
        while True:
            seen, frames = robot.reset(seed=int(rng.integers(2**31)))[0], []
            speed, wobble, is_over = rng.uniform(0.6, 1), np.zeros(3), False
            while not is_over:
                action = np.clip(robot.task.expert(), -1, 1).astype(np.float32)
                wobble = 0.9 * wobble + 0.2 * np.sqrt(1 - 0.9**2) * rng.standard_normal(3)
                action[:3] = np.clip(speed * action[:3] + wobble, -1, 1)
                frames.append(seen | {"action": action, "task": "push the puck to the goal"})
                seen, success, *endings, _ = robot.step(action)
                is_over = any(endings)
            if success:
                yield frames


def record(folder: Path) -> None:
    shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
    vector = {"dtype": "float32", "shape": (4,), "names": ["x", "y", "z", "gripper"]}
    image = {"dtype": "image", "shape": (SIDE, SIDE, 3), "names": ["height", "width", "channels"]}
    features = {STATE: vector, IMAGE: image, "action": vector}
    fps = CONFIG["timing"]["control_hz"]
    dataset = LeRobotDataset.create(NAME, fps, features, partial, "sawyer", use_videos=False)
    for frames in itertools.islice(scripted(), DEMOS):
        for frame in frames:
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()
    partial.rename(folder)


def train(demos: Path, folder: Path) -> None:
    last = folder / "checkpoints" / "last" / "pretrained_model"
    if last.exists():
        options = {"config_path": last / "train_config.json", "resume": "true"}
    else:
        shutil.rmtree(folder, ignore_errors=True)
        options = {f"policy.{key}": value for key, value in ACT.items()} | {
            "dataset.repo_id": NAME,
            "dataset.root": demos,
            "dataset.use_imagenet_stats": "false",
            "output_dir": folder,
            "batch_size": 32,
            "save_freq": 500,
            "log_freq": 250,
        }
    options["steps"] = STEPS
    options["policy.device"] = "cuda" if torch.cuda.is_available() else "cpu"
    options["num_workers"] = 4 if torch.cuda.is_available() else 0
    flags = [f"--{key}={value}" for key, value in options.items()]
    subprocess.run([sys.executable, "-m", "lerobot.scripts.lerobot_train", *flags], check=True)
    shutil.copytree(last, folder / "partial", dirs_exist_ok=True).rename(
        folder / "pretrained_model"
    )


if __name__ == "__main__":
    demos, base = WORK / "demos" / "act-pixels", WORK / "act-pixels"
    if not demos.exists():
        record(demos)
    if not (base / "pretrained_model").exists():
        train(demos, base)
