"""Has lerobot-train clone a small ACT, on an ImageNet backbone that stays frozen."""

import shutil
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from huggingface_hub import hf_hub_download
from lerobot.scripts import lerobot_train
from safetensors.torch import load_file
from torchvision.models import resnet18

from benchmarks.common.lerobot_act import SMALL_ACT

_BACKBONE = "timm/resnet18.tv_in1k"  # the weights of ACT's default, as safetensors
_UPDATES = 450  # about a minute on one core, and a base that fails often
_OPTIONS = {
    "policy.device": "cpu",
    "dataset.repo_id": "local/cube-in-bin",
    "steps": _UPDATES,
    "batch_size": 16,
    "num_workers": 0,
    "log_freq": 100,
    # At ACT's own constant rate, the last update's noise is larger than the cube.
    "use_policy_training_preset": "false",
    "optimizer.type": "adamw",
    "optimizer.lr": 1e-3,
    "scheduler.type": "diffuser",
    "scheduler.name": "cosine",
    "scheduler.num_warmup_steps": 0,
}


def clone(dataset: Path, checkpoint: Path) -> None:
    work = checkpoint.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)
    options = {f"policy.{key}": value for key, value in SMALL_ACT.items()}
    options |= _OPTIONS | {"dataset.root": dataset, "output_dir": work}
    flags = [f"--{key}={value}" for key, value in options.items()]
    with (
        patch("torchvision.models.resnet18", _frozen_backbone),
        patch.object(sys, "argv", ["lerobot-train", *flags]),
    ):
        lerobot_train.main()
    (work / "checkpoints" / "last" / "pretrained_model").rename(checkpoint)
    shutil.rmtree(work)


def _frozen_backbone(**options: Any) -> torch.nn.Module:
    backbone = resnet18(**options)
    backbone.load_state_dict(load_file(hf_hub_download(_BACKBONE, "model.safetensors")))
    return backbone.requires_grad_(False)
