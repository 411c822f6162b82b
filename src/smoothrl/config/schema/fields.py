"""The kinds of value that a config holds."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WrapValidator

from smoothrl.core.errors import InputError


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_list_or_none(value: Any) -> Any:
    return [] if value is None else _as_list(value)


Number = Annotated[float, BeforeValidator(_no_flag)]
Whole = Annotated[int, BeforeValidator(_no_flag)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Rate = Annotated[Number, Field(gt=0, le=1)]
Count = Annotated[Whole, Field(ge=0, le=10**9)]
Milliseconds = Annotated[Number, Field(ge=0, le=600_000)]
Seconds = Annotated[Number, Field(gt=0, le=10**6)]
Layers = Annotated[list[Annotated[Whole, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)]
Side = Annotated[Whole, Field(ge=1, le=4096)]
Name = Annotated[str, Field(min_length=1)]
Some = Annotated[Count, Field(ge=1)]

# One value for all action dimensions, or one for each.
PER_DIMENSION = BeforeValidator(_as_list)
Names = Annotated[list[Name], BeforeValidator(_as_list_or_none)]  # one, several, or null for none
Numbers = Annotated[list[Number], PER_DIMENSION, Field(min_length=1)]


def or_auto(key: str, expected: str) -> WrapValidator:
    """One message for a value that is neither `auto` nor what is otherwise expected."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError as failure:
            error = failure.errors()[0]
            problem = f"must be auto or {expected}, not {value!r:.80}"
            if error["type"].startswith(("greater", "less")):
                problem = f"{error['msg'].replace('Input should', 'must')}, not {error['input']}"
            raise ValueError(f"{key} {problem}") from None

    return WrapValidator(check)


class Section(BaseModel):
    """A frozen part of the config, which refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def per_dimension(values: Sequence[Any], size: int, key: str) -> NDArray[Any]:
    if len(values) not in (1, size):
        raise InputError(
            f"{key} has {len(values)} values, but the robot's actions have {size} dimensions; "
            f"give 1 or {size}"
        )
    return np.resize(values, size)
