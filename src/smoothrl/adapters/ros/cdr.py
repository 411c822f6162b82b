"""ROS 2's standard messages as bytes, through rosbags. Here a type is `package/msg/Type`."""

import functools
import os
from typing import Any

import numpy as np
from cyclonedds import idl
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from smoothrl.core.errors import InputError

_PREFIX = 4  # the bytes that name the encoding, before the message itself
_ID_BYTES = 16  # of a request: its client, and its number
_RESPONSES = {"Empty": "", "Trigger": "bool success\nstring message"}
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")


@functools.cache
def _store() -> Any:
    distribution = f"ROS2_{os.environ.get('ROS_DISTRO', '').upper()}"
    store = get_typestore(Stores.__members__.get(distribution, Stores.LATEST))
    for name, response in _RESPONSES.items():
        for kind, text in zip(service_types(f"std_srvs/{name}"), ("", response), strict=True):
            (fields,) = get_types_from_msg(text, "std_srvs/msg/Part").values()
            store.register({kind: fields})
    return store


def message_type(kind: str) -> str:
    full = kind.replace("/", "/msg/")
    if full not in _store().types:
        raise InputError(
            f"{kind} is not one of ROS 2's standard messages; republish its numbers as one, such "
            "as std_msgs/Float64MultiArray"
        )
    return full


def service_types(kind: str) -> tuple[str, str]:
    full = kind.replace("/", "/srv/")
    return f"{full}_Request", f"{full}_Response"


class Codec:
    """One type on the wire. With `has_id`, a request's id comes before the message."""

    def __init__(self, kind: str, has_id: bool = False) -> None:
        self._kind = kind
        self.has_id = has_id
        self._start = _PREFIX + _ID_BYTES if has_id else _PREFIX
        self.type_hash: str = _store().hash_rihs01(kind)
        self.dds_type = _sample_type(kind, has_id)

    def id_in(self, data: bytes) -> bytes:
        return data[_PREFIX : self._start]

    def decoded(self, data: bytes) -> Any:
        plain = data[:_PREFIX] + data[self._start :] if self.has_id else data
        return _store().deserialize_cdr(plain, self._kind)

    def encoded(self, fields: Any, request_id: bytes = b"") -> bytes:
        message = _built((Nodetype.NAME, self._kind), fields)
        data = bytes(_store().serialize_cdr(message, self._kind, little_endian=True))
        return data[:_PREFIX] + request_id + data[_PREFIX:]


@functools.cache
def _sample_type(kind: str, has_id: bool) -> Any:
    """Cyclone checks samples against it. They stay bytes, which rosbags reads without a copy."""
    sample = _struct(kind, {"guid": idl.types.uint64, "seq": idl.types.int64} if has_id else {})
    sample.__init__ = lambda self, data: setattr(self, "data", data)
    sample.serialize = lambda self, **_: self.data
    sample.deserialize = sample
    sample.deserialize_key = sample
    return sample


def _struct(kind: str, first: dict[str, Any]) -> Any:
    package, folder, name = kind.split("/")
    fields = first | {field: _idl(*form) for field, form in _store().fielddefs[kind][1]}
    return idl.make_idl_struct(name, f"{package}.{folder}.dds_.{name}_", fields)


@functools.cache
def _idl(form: Any, detail: Any) -> Any:
    if form == Nodetype.NAME:
        return _struct(detail, {})
    if form == Nodetype.BASE:
        return _idl_of_base(detail[0])
    item = _idl(*detail[0])
    length = detail[1]
    return idl.types.array[item, length] if form == Nodetype.ARRAY else idl.types.sequence[item]


def _idl_of_base(name: str) -> Any:
    if name == "string":
        return str
    if name == "bool":
        return bool
    return getattr(idl.types, "uint8" if name == "char" else name)


def _built(field: tuple[Any, Any], value: Any) -> Any:
    """None gives a field its zero."""
    form, detail = field
    if form == Nodetype.BASE:
        return value or ("" if detail[0] == "string" else 0)
    if form == Nodetype.NAME:
        if detail in _TIMES:
            return _store().types[detail](*divmod(value or 0, 10**9))
        parts = _store().fielddefs[detail][1]
        return _store().types[detail](*(_built(part, (value or {}).get(n)) for n, part in parts))
    item, length = detail
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if value is None:
        value = [None] * length if form == Nodetype.ARRAY else []
    items = [_built(item, part) for part in value]
    is_numeric = item[0] == Nodetype.BASE and item[1][0] != "string"
    return np.array(items, item[1][0]) if is_numeric else items
