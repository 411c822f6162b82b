"""From a stranger's bytes to a query, or to an error that names the field."""

from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from pydantic_core import from_json

from smoothrl.core.errors import RequestError
from smoothrl.core.protocols import Message
from smoothrl.perception import images
from smoothrl.perception.observation import HISTORY, Observation
from smoothrl.policies.query import Query
from smoothrl.transport.codec import ENVELOPE, JPEG, unpack_array

MAX_DEPTH = 8  # levels of maps and lists, far more than an observation has
MAX_FIELDS = 1024  # in one observation, an array counting as one
MAX_ITEMS = 1_000_000  # in all lists of a request; a 224 x 224 image as lists has 200,928
_MAX_DEADLINE_MS = 600_000  # ten minutes, which no robot waits for a chunk
_LARGEST = float(np.finfo(np.float32).max)
_TOO_MANY = f"the request's lists hold more than {MAX_ITEMS} items; send arrays, or smaller images"


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RequestError(
            f"the request is larger than {max_bytes / 2**20:g} MiB; send smaller images, or raise "
            "--max-request-mb",
            413,
        )


def read_msgpack(data: bytes) -> tuple[dict[Any, Any], Message]:
    """The request as sent, and the envelope that a client of ours adds, or {}."""
    items = 0

    def count(container: Any) -> Any:
        nonlocal items
        items += len(container)
        if items > MAX_ITEMS:
            raise RequestError(_TOO_MANY, 413)
        return container

    try:
        limits = {"max_map_len": MAX_FIELDS, "max_array_len": min(len(data), 1 << 16)}
        request = msgpack.unpackb(data, list_hook=count, object_hook=count, **limits)
    except msgpack.StackError:
        raise RequestError(f"the request is nested deeper than {MAX_DEPTH} levels", 400) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise RequestError(
            f"the request is not msgpack: {error or 'bad format'}"[:200], 400
        ) from None
    if not isinstance(request, dict):
        raise RequestError(f"the request must be a map, not {_kind(request)}", 400)
    if ENVELOPE not in request:
        return request, {}
    envelope = request.pop(ENVELOPE)
    if not isinstance(envelope, dict) or not isinstance(envelope.get("id"), int):
        raise RequestError(f"'{ENVELOPE}.id' must be a whole number", 400)
    return request, envelope


def read_json(data: bytes, keys: tuple[str, ...]) -> Message:
    if data.count(b"[") + data.count(b",") > MAX_ITEMS:
        raise RequestError(_TOO_MANY, 413)
    try:
        body = from_json(data.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
    except ValueError as error:
        too_deep = f"nested deeper than {MAX_DEPTH} levels"
        problem = too_deep if "recursion" in str(error) else f"not JSON: {error}"
        raise RequestError(f"the body is {problem}", 400) from None
    if not isinstance(body, dict) or "obs" not in body:
        raise RequestError("the body must be an object with the field 'obs'", 400)
    if unknown := [key for key in body if key not in keys]:
        raise RequestError(
            f"unknown field '{unknown[0][:80]}'; the fields are {', '.join(keys)}", 400
        )
    kinds = {"task": str, "robot": str, "return_action_logprob": bool, "reset": bool}
    for key, kind in kinds.items():
        if not isinstance(body.get(key), kind | None):
            expected = "text" if kind is str else "true or false"
            raise RequestError(f"'{key}' must be {expected}, not {_kind(body[key])}")
    return body


def make_query(obs: Any, name: str, options: Message, max_bytes: int = 0) -> Query:
    """`name` is the observation's own field, if it has one. JPEGs may unfold to `max_bytes`."""
    reader = _Reader(max_bytes)
    value = reader.read(obs, name, 0)
    if isinstance(obs, list) and isinstance(value, np.ndarray):
        value = {"state": value}
    if not isinstance(value, dict):
        raise RequestError(
            f"'{name or 'the request'}' must be a list of numbers or a map, not {_kind(obs)}"
        )
    observation: Observation = value
    if options.get("task") is not None:
        observation["prompt"] = options["task"]
    committed = observation.pop("committed_actions", None)
    if committed is not None:
        is_numbers = isinstance(committed, np.ndarray) and committed.dtype.kind in "iuf"
        if not is_numbers or committed.ndim != 2:
            raise RequestError("'committed_actions' must be numbers, of shape (rows, action size)")
        committed = committed.astype(np.float32)
    deadline_ms = options.get("deadline_ms")
    is_number = isinstance(deadline_ms, int | float)
    if deadline_ms is not None and not (is_number and 0 <= deadline_ms <= _MAX_DEADLINE_MS):
        raise RequestError(f"'deadline_ms' must be a number from 0 to {_MAX_DEADLINE_MS}")
    first = observation.pop("reset", None) is True or options.get("reset") is True
    company = options.get("company", 1)
    if not isinstance(company, int):
        raise RequestError("'company' must be a whole number")
    history = observation.pop(HISTORY, [])
    if not isinstance(history, list) or not all(isinstance(each, dict) for each in history):
        raise RequestError(f"'{HISTORY}' must be a list of earlier observations, each a map")
    return Query(
        observation, committed, first, deadline_ms, patient=True, company=company, history=history
    )


@dataclass
class _Reader:
    jpeg_bytes: int
    fields: int = 0

    def read(self, value: Any, path: str, depth: int) -> Any:
        self.fields += 1
        if depth > MAX_DEPTH:
            raise RequestError(f"'{path}' is nested deeper than {MAX_DEPTH} levels", 400)
        if self.fields > MAX_FIELDS:
            raise RequestError(f"'{path}' is past the limit of {MAX_FIELDS} fields", 413)
        try:
            if isinstance(value, dict):
                value = self._map(value, path, depth)
            elif isinstance(value, list):
                value = self._list(value, path, depth)
            elif not isinstance(value, str | bytes | int | float | None):
                raise ValueError("it is of a type that msgpack added as an extension")
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise RequestError(
                f"'{path or 'the request'}' is malformed: {problem[:200]}", 400
            ) from None
        is_real = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
        is_real = is_real or isinstance(value, float)
        if is_real and not float(np.abs(value).max(initial=0)) <= _LARGEST:
            raise RequestError(f"'{path}' has a value that is not a finite number")
        return value

    def _map(self, record: dict[Any, Any], path: str, depth: int) -> Any:
        if JPEG in record:
            if not self.jpeg_bytes:
                raise ValueError(f"a JPEG needs '{ENVELOPE}.jpeg', and must fit the size limit")
            image = images.from_jpeg(record[JPEG], self.jpeg_bytes)
            self.jpeg_bytes -= image.nbytes
            return np.ascontiguousarray(image.transpose(2, 0, 1)) if record.get(b"chw") else image
        array = unpack_array(record)
        if array is not record:
            return array
        if not all(isinstance(key, str) and len(key) <= 256 for key in record):
            raise ValueError("its keys must be text, of at most 256 characters")
        prefix = f"{path}." if path else ""
        return {key: self.read(item, prefix + key, depth + 1) for key, item in record.items()}

    def _list(self, items: list[Any], path: str, depth: int) -> Any:
        """Numbers become an array: uint8 if they look like an image's, and float32 otherwise."""
        leaf: Any = items
        levels = 0
        while isinstance(leaf, list) and leaf:
            leaf = leaf[0]
            levels = levels + 1
        if depth + levels > MAX_DEPTH:
            raise RequestError(f"'{path}' is nested deeper than {MAX_DEPTH} levels", 400)
        if isinstance(leaf, list):
            raise ValueError("it is empty")
        if not isinstance(leaf, int | float):
            return [self.read(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(items)]
        try:
            with np.errstate(over="ignore"):
                # Through an object's addition, so that text is refused and not read as a number.
                array = np.asarray(np.array(items, object) + 0, np.float32)
        except (ValueError, TypeError):
            raise ValueError("it must hold only numbers, in rows of equal length") from None
        may_be_image = array.ndim == 3 and isinstance(leaf, int)
        if may_be_image and (array == array.clip(0, 255).round()).all():
            return array.astype(np.uint8)
        return array


def _kind(value: Any) -> str:
    names = {str: "text", list: "a list of other things", dict: "a map", type(None): "null"}
    return names.get(type(value), f"a {type(value).__name__}")
