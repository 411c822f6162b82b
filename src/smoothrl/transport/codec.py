"""Messages as msgpack, with arrays laid out as openpi lays them out. Nothing here runs code."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import numpy as np

from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Message

ENVELOPE = "smoothrl"  # the key under which our client and server add to openpi's messages
JPEG = b"__jpeg__"

_APART = b"__apart__"
_KNOWN = {np.dtype(code).str: np.dtype(code) for code in "?Bilefd"}
_PLAIN = frozenset((str, bytes, int, float, bool, type(None)))
_LARGE = 4096  # bytes of an array, from which it pays not to copy it
_ALIGNMENT = 64  # bytes, a cache line
_DTYPE = re.compile(r"[<>|=]?[biufSU]\d{1,7}|bool|u?int\d{1,2}|float\d\d")  # no objects or records


class CodecError(SmoothRLError):
    """A message that cannot be written or read."""


@contextmanager
def _sending() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise CodecError(f"cannot send {error}") from None


def encode(message: Message) -> bytes:
    with _sending():
        return bytes(msgpack.packb(message, default=_pack, buf_size=1 << 20))


def copied(value: Any) -> Any:
    """What `decode` would make of its encoding, in less time."""
    kind = type(value)
    if kind is dict:
        return {k: v if type(v) in _PLAIN else copied(v) for k, v in value.items()}
    if kind is list or kind is tuple:
        return [item if type(item) in _PLAIN else copied(item) for item in value]
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return value.copy()
    return decode(encode({"": value}))[""]


class Encoder:
    """For one large message after another: it keeps its buffer, and lends that out uncopied."""

    def __init__(self) -> None:
        self._packer = msgpack.Packer(default=_pack, autoreset=False)

    @contextmanager
    def encoded(self, message: Message) -> Iterator[memoryview]:
        self._packer.reset()
        with _sending():
            self._packer.pack(message)
        with self._packer.getbuffer() as data:
            yield data


def encode_apart(message: Message, start: int) -> tuple[bytes, list[tuple[int, Any]], int]:
    """For shared memory: the msgpack, its large arrays with their offsets, and where those end."""
    arrays = []

    def pack(value: Any) -> Any:
        nonlocal start
        if not isinstance(value, np.ndarray) or value.nbytes < _LARGE:
            return _pack(value)
        offset = start
        arrays.append((offset, value))
        start += math.ceil(value.nbytes / _ALIGNMENT) * _ALIGNMENT
        return {_APART: offset, b"dtype": _dtype(value.dtype.str).str, b"shape": value.shape}

    with _sending():
        return msgpack.packb(message, default=pack, buf_size=2 * _LARGE), arrays, start


def decode(data: bytes, memory: Any = None) -> Message:
    """`memory` holds the arrays of `encode_apart`, which become views of it."""

    def unpack_apart(record: dict[Any, Any]) -> Any:
        if _APART not in record:
            return unpack_array(record)
        return np.ndarray(record[b"shape"], _dtype(record[b"dtype"]), memory, record[_APART])

    try:
        message = msgpack.unpackb(
            data, object_hook=unpack_array if memory is None else unpack_apart
        )
    except (TypeError, ValueError, KeyError, OverflowError, SyntaxError) as error:
        raise CodecError(f"malformed message: {error or type(error).__name__}") from None
    if not isinstance(message, dict):
        raise CodecError(f"malformed message: a {type(message).__name__} in place of a map")
    return message


def _pack(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"a {type(value).__name__}: use NumPy arrays, numbers, text, lists or dicts"
        )
    dtype = _dtype(value.dtype.str).str
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": dtype}
    data: bytes | memoryview
    if value.nbytes < _LARGE:
        data = value.tobytes()
    else:
        data = np.ascontiguousarray(value).view(np.uint8).data
    return {b"__ndarray__": True, b"data": data, b"dtype": dtype, b"shape": value.shape}


def unpack_array(record: dict[Any, Any]) -> Any:
    """The array or scalar that a map stands for, or else the map."""
    if b"__ndarray__" in record:
        if not isinstance(record[b"shape"], list):
            raise TypeError("a shape that is no list")
        flat = np.frombuffer(record[b"data"], _dtype(record[b"dtype"]))
        return flat.reshape(record[b"shape"]).copy()  # writable, as users' code expects
    if b"__npgeneric__" in record:
        if not isinstance(record[b"data"], int | float | str | bytes):
            raise TypeError("a scalar that is no number or text")
        with np.errstate(over="ignore"):
            return _dtype(record[b"dtype"]).type(record[b"data"])
    return record


def _dtype(name: Any) -> np.dtype[Any]:
    return _KNOWN[name] if isinstance(name, str) and name in _KNOWN else _other_dtype(name)


def _other_dtype(name: Any) -> np.dtype[Any]:
    if not isinstance(name, str) or not _DTYPE.fullmatch(name):
        raise TypeError(f"an array of dtype {str(name)[:40]}")
    return np.dtype(name)
