"""What a dataset and a checkpoint say of where they came from, before any robot is connected."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from smoothrl import demos
from smoothrl.adapters.lerobot_discovery import family_of
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.demos.hub import lerobot_home
from smoothrl.demos.rates import are_alike


def check_origins(config: Config) -> None:
    """Refuse another kind of robot, and a checkpoint that was trained at another rate."""
    training = _training_dataset(Path(config.model.path)) if config.model.path else None
    if training and config.train.demos:  # without any, a slow base may be run slowly on purpose
        _check_rate(training, config.timing.control_hz)
    _check_types(config, training)


def _check_rate(training: Path, control_hz: float) -> None:
    rate = _info(training).get("fps")
    if not isinstance(rate, int | float):
        return
    # An export stores its rate as a whole number.
    if rate != round(control_hz) and not are_alike(rate, control_hz):
        raise InputError(
            f"the checkpoint was trained at {rate:g} Hz, on {training}, and the robot would run at "
            f"{control_hz:g} Hz; set timing.control_hz={rate:g}, or use a checkpoint of this rate"
        )


def _check_types(config: Config, training: Path | None) -> None:
    environment = config.environment
    robot = environment.kwargs.get("robot") if environment.name == "lerobot" else None
    types = {"the robot is a": robot.get("type") if isinstance(robot, dict) else None}
    for dataset in demos.open_datasets(config.train.demos):
        types[f"the dataset {dataset.path} was recorded on a"] = robot_type_of(dataset.path)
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
        root = Path(str(named.get("root") or lerobot_home() / str(named.get("repo_id"))))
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
