"""What a robot or a base may say of itself in its `metadata`, so that the two can be compared."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.records.calibration import Joint


def _as_list(value: Any) -> Any:
    return np.atleast_1d(value).tolist() if isinstance(value, str | np.ndarray) else value


_Names = Annotated[list[str], BeforeValidator(_as_list)]
_Numbers = Annotated[list[float], BeforeValidator(_as_list)]
_Indices = Annotated[
    list[Annotated[int, Field(ge=-1000, le=0)]], BeforeValidator(_as_list), Field(max_length=64)
]
_Shape = Annotated[
    list[Annotated[int, Field(ge=1, le=1024)]], BeforeValidator(_as_list), Field(max_length=2)
]


class _Input(BaseModel):
    shape: list[int]
    dtype: Literal["uint8", "float32"] | None = None


class _Declarations(BaseModel):
    action_names: _Names | None = None
    action_units: _Names | None = None
    state_names: _Names | None = None
    color_order: Literal["rgb", "bgr"] | None = None
    task_names: _Names | None = None  # a robot's: those that its reset() can set up
    calibration: dict[str, Joint] | None = None  # a robot's, by the name of each joint
    # A base's alone.
    accepts_committed: bool | None = None
    keeps_state: bool | None = None  # so a second call for one observation would disturb it
    corrected: bool | None = None  # its chunks have a head's correction already
    # The frames that it reads, counted from the newest: [-1, 0] is that and the one before it.
    observation_delta_indices: _Indices | None = None
    noise_shape: _Shape | None = None  # of the input noise that it takes as `obs["noise"]`
    choices: int | None = None  # the discrete actions that it picks among, from 0
    trained_on: dict[str, Any] | None = None  # the spec of a served head, or of a fine-tuning
    inputs: dict[str, _Input] | None = None
    state_low: _Numbers | None = None
    state_high: _Numbers | None = None


def declarations(owner: Any, whose: str) -> Message:
    """The keys of `owner.metadata` that mean something here. The rest are none of our business."""
    metadata = getattr(owner, "metadata", None) or {}
    if not isinstance(metadata, Mapping):
        raise InputError(f"the {whose}'s metadata must be a dict, not {type(metadata).__name__}")
    try:
        return _Declarations.model_validate(dict(metadata)).model_dump(exclude_none=True)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(map(str, error["loc"]))
        raise InputError(f"the {whose}'s metadata has a bad {key}: {error['msg']}") from None


def ages_read(declared: Message) -> list[int]:
    """How many frames old each observation of a base's history is, the oldest first."""
    return sorted({-i for i in declared.get("observation_delta_indices", ()) if i}, reverse=True)
