"""The robot that a base was fine-tuned on, which is noted beside its weights."""

import os
from pathlib import Path

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.records.spec import HeadSpec, RobotTraits
from smoothrl.records.spec_record import SPEC, read_spec, spec_record
from smoothrl.storage.files import dumped, read_record, write_bytes

_NAME = "tuned_on.json"


def note_robot(folder: Path, spec: HeadSpec) -> None:
    """`spec` is that of the runs which the base in this folder has learned from."""
    write_bytes(folder / _NAME, dumped(SPEC, spec_record(spec)))


def robot_tuned_on(model: ModelConfig) -> RobotTraits | None:
    """None for a base that `smoothrl finetune` did not make."""
    folder = Path(model.weights).parent if model.weights else Path(model.path)
    path = folder / _NAME
    if not (model.path and os.path.exists(path)):
        return None
    try:
        return read_spec(read_record(path, SPEC)).robot
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable: {error}; restore it") from None
