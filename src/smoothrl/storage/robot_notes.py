"""Notes of a robot: the one that a base was fine-tuned on, and an agent's as it first joined."""

import os
from pathlib import Path

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import SPEC, read_spec, spec_record
from smoothrl.storage.files import dumped, read_record, write_bytes

TUNED_ON = "tuned_on.json"  # beside the weights
JOINED_AS = "joined_as.json"  # in an agent's folder, whose spec.json is its learner's


def note_robot(path: Path, spec: HeadSpec) -> None:
    write_bytes(path, dumped(SPEC, spec_record(spec)))


def noted_robot(path: Path) -> HeadSpec | None:
    if not os.path.exists(path):
        return None
    try:
        return read_spec(read_record(path, SPEC))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not readable: {error}; restore it") from None


def tuned_on(model: ModelConfig) -> HeadSpec | None:
    """That of the runs which it learned from. None unless `smoothrl finetune` made this base."""
    return noted_robot(base_folder(model) / TUNED_ON) if model.path else None


def base_folder(model: ModelConfig) -> Path:
    return Path(model.weights).parent if model.weights else Path(model.path)
