"""A robot's observation as a dict of arrays, and a watch on the form of each of its keys."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.flags import name_of
from smoothrl.perception.observation import Observation, as_numbers, flatten, form_of, is_image

_KINDS = "biufSU"  # of NumPy: numbers and text
_MOST_COLUMNS = 16  # of a list of points or detections, whose length may vary


def as_observation(seen: Any) -> Observation:
    """Arrays are not copied."""
    if type(seen) is np.ndarray and seen.dtype.kind in _KINDS:
        return {"state": seen}
    return dict(_converted(seen if isinstance(seen, Mapping) else {"state": seen}, ""))


def _converted(value: Any, key: str) -> Any:
    if type(value) is np.ndarray and value.dtype.kind in _KINDS:
        return value
    if isinstance(value, Mapping):
        names = [name_of(name) for name in value]
        return {
            n: _converted(v, f"{key}.{n}" if key else n)
            for n, v in zip(names, value.values(), strict=True)
        }
    if isinstance(value, str | bytes):
        return value
    is_mixed = isinstance(value, tuple) and len({isinstance(v, str | bytes) for v in value}) > 1
    if not is_mixed:
        with contextlib.suppress(ValueError, TypeError):
            array = np.asarray(value)
            if array.dtype.kind in _KINDS:
                return array
    if isinstance(value, tuple):  # of a Tuple space: one vector if it can be, or else by number
        parts = _converted(dict(enumerate(value)), key)
        if any(as_numbers(part) is None or is_image(part) for part in parts.values()):
            return parts
        return np.concatenate([part.ravel() for part in parts.values()], dtype=np.float32)
    raise InputError(
        f"the observation '{key}' is a {type(value).__name__}; give an array, a number or text"
    )


class Layout:
    """The first observation sets each key's shape and kind of number. Text may come and go."""

    def __init__(self) -> None:
        self.unread: Collection[str] = ()  # by the head, so that such a list may vary in length
        self._first: dict[str, Any] | None = None
        self._expected: dict[str, Any] = {}
        self._forms: list[Any] | None = None  # of the last one, if it was just as expected

    def change(self, observation: Observation, steps: int) -> str | None:
        """How this one differs, if it does. It follows that many steps since a reset."""
        forms = _forms(observation)
        if steps and forms == self._forms:
            return None
        found = {k: v for k, v in flatten(observation).items() if as_numbers(v) is not None}
        self._forms = None
        is_exact = True
        if self._first is None:
            self._first = {
                key: np.broadcast_to(v.dtype.type(0), v.shape) for key, v in found.items()
            }
        if not steps:
            self._expected = dict(self._first)
        if found.keys() != self._expected.keys():
            gone = [f"'{key}' is gone" for key in sorted(self._expected.keys() - found)]
            new = [f"'{key}' is new" for key in sorted(found.keys() - self._expected)]
            return " and ".join(gone[:4] + new[:4])
        for key, value in found.items():
            before = self._expected[key]
            if value.shape == before.shape and value.dtype == before.dtype:
                continue
            is_exact = False
            if not (self._has_shape(key, value, before) and _has_kind(value, before, steps)):
                return f"'{key}' was {form_of(before)}, and is now {form_of(value)}"
            if value.dtype.kind == "f":
                self._expected[key] = np.broadcast_to(value.dtype.type(0), before.shape)
        self._forms = forms if is_exact else None
        return None

    def _has_shape(self, key: str, value: Any, before: Any) -> bool:
        if key in self.unread and 0 in (value.size, before.size):
            return True
        if key in self.unread and value.ndim in (1, 2) and value.shape[1:] < (_MOST_COLUMNS,):
            return bool(value.shape[1:] == before.shape[1:])
        is_vector = value.ndim < 2 and before.ndim < 2  # a lone number may come in a list
        return bool(value.size == before.size if is_vector else value.shape == before.shape)


def _forms(observation: Observation) -> list[Any]:
    return [
        (key, v.shape, v.dtype) if type(v) is np.ndarray else (key, type(v) is dict and _forms(v))
        for key, v in observation.items()
    ]


def _has_kind(value: Any, before: Any, steps: int) -> bool:
    """Python makes integers of a start such as [0, 5], and of a number that is clipped."""
    if value.dtype == before.dtype or value.dtype.kind == before.dtype.kind == "f":
        return True
    if is_image(value):
        return False
    if before.dtype.kind != "f":
        return bool(value.dtype.kind != "f" or steps <= 1 or before.dtype == np.int64)
    return bool(value.dtype == np.int64 and (not value.ndim or np.abs(value).max(initial=0) <= 1))
