"""What a dataset and a checkpoint say of where they came from, before any robot is connected."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from smoothrl import demos
from smoothrl.adapters.lerobot_discovery import family_of
from smoothrl.config.schema import EnvironmentConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message

_RATE_TOLERANCE = 0.01  # 29.97 Hz is 30 Hz


def check_origins(environment: EnvironmentConfig, model_path: str, paths: Sequence[str]) -> None:
    """Refuse another kind of robot, and a checkpoint that was trained at another rate."""
    robot = environment.kwargs.get("robot") if environment.name == "lerobot" else None
    types = {"the robot is a": robot.get("type") if isinstance(robot, dict) else None}
    training = _training_dataset(Path(model_path)) if model_path else None
    trained_at = _info(training).get("fps") if training else None
    for dataset in demos.open_datasets(paths):
        types[f"the dataset {dataset.path} was recorded on a"] = robot_type_of(dataset.path)
        if not (dataset.rate and isinstance(trained_at, int | float)):
            continue
        if not math.isclose(dataset.rate, trained_at, rel_tol=_RATE_TOLERANCE):
            raise InputError(
                f"the dataset {dataset.path} was recorded at {dataset.rate:g} Hz, and the "
                f"checkpoint was trained at {trained_at:g} Hz, on {training}; use that dataset, "
                "or a checkpoint that was trained on this one"
            )
    if training:
        types[f"the checkpoint was trained on {training}, from a"] = robot_type_of(training)

    families: dict[str | None, str] = {}
    for text, kind in types.items():
        families.setdefault(family_of(kind), f"{text} {kind}")
    known = [text for family, text in families.items() if family]
    if len(known) > 1:
        raise InputError(
            f"{known[0]}, and {known[1]}; use a robot, a dataset and a checkpoint of one kind"
        )


def robot_type_of(dataset: Path) -> str | None:
    """That of a LeRobot dataset, if it names one."""
    kind = _info(dataset).get("robot_type")
    return kind if isinstance(kind, str) else None


def _training_dataset(checkpoint: Path) -> Path | None:
    """The folder that lerobot-train read, if the checkpoint names it and it is on this computer."""
    for folder in (checkpoint, checkpoint / "pretrained_model"):
        named = _record(folder / "train_config.json").get("dataset")
        if not isinstance(named, dict):
            continue
        cache = Path(os.environ.get("HF_HOME", "~/.cache/huggingface"), "lerobot")
        home = Path(os.environ.get("HF_LEROBOT_HOME", cache)).expanduser()
        root = Path(str(named.get("root") or home / str(named.get("repo_id"))))
        # A relative path may lead to another dataset from here.
        if root.is_absolute() and _info(root):
            return root
    return None


def _info(dataset: Path) -> Message:
    return _record(dataset / "meta" / "info.json")


def _record(file: Path) -> Message:
    """Empty if it cannot be read. Whoever needs the file says what is wrong with it."""
    found: Any = None
    with suppress(OSError, ValueError):
        found = json.loads(file.read_bytes())
    return found if isinstance(found, dict) else {}
