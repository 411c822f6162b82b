"""ROS 2's standard messages as bytes, through rosbags. Here a type is `package/msg/Type`."""

import contextlib
import functools
import os
from typing import Any

import numpy as np
from cyclonedds import idl
from cyclonedds.qos import Policy, Qos
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from smoothrl.core.errors import InputError

_PREFIX = 4  # the bytes that name the encoding, before the message itself
_ID_BYTES = 16  # of a request: its client, and its number
_GOAL_RESPONSE = "bool accepted\nbuiltin_interfaces/Time stamp"
# The request and the response of each service.
_SERVICES = {
    "std_srvs/Empty": ("", ""),
    "std_srvs/Trigger": ("", "bool success\nstring message"),
    "rcl_interfaces/GetParameters": ("string[] names", "rcl_interfaces/ParameterValue[] values"),
    "rcl_interfaces/ListParameters": (
        "string[] prefixes\nuint64 depth",
        "rcl_interfaces/ListParametersResult result",
    ),
    "controller_manager_msgs/ListControllers": (
        "",
        "controller_manager_msgs/ControllerState[] controller",
    ),
}
_GOALS = {
    "GripperCommand": "control_msgs/GripperCommand command",
    "ParallelGripperCommand": "sensor_msgs/JointState command",
}
_MESSAGES = {
    "control_msgs/msg/GripperCommand": "float64 position\nfloat64 max_effort",
    "controller_manager_msgs/msg/ChainConnection": "string name\nstring[] reference_interfaces",
}
_CONTROLLERS = "controller_manager_msgs/srv/ListControllers_Response"
_CONTROLLER_STATE = """string name
string state
string type
bool is_async
uint16 update_rate
string[] claimed_interfaces
string[] required_command_interfaces
string[] required_state_interfaces
bool is_chainable
bool is_chained
string[] exported_state_interfaces
string[] reference_interfaces
controller_manager_msgs/ChainConnection[] chain_connections"""
# The fields that it lacks in earlier releases. Nothing on the wire says which release it is.
_EARLIER_STATES = {
    "EarlyJazzy": ("is_async", "update_rate"),
    "Humble": ("is_async", "update_rate", "exported_state_interfaces"),
}
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")


@functools.cache
def _store() -> Any:
    distribution = f"ROS2_{os.environ.get('ROS_DISTRO', '').upper()}"
    store = get_typestore(Stores.__members__.get(distribution, Stores.LATEST))
    types = {name: _fields(text) for name, text in _MESSAGES.items()}
    for name, texts in _SERVICES.items():
        types |= zip(service_types(name), map(_fields, texts), strict=True)
    store.register(types | _goal_types() | _controller_types())
    return store


def _fields(text: str) -> Any:
    """The constants and the fields of a definition, as rosbags keeps them."""
    (fields,) = get_types_from_msg(text, "any_msgs/msg/Part").values()
    return fields


def _goal_types() -> dict[str, Any]:
    types: dict[str, Any] = {}
    goal_id = ("goal_id", (Nodetype.NAME, "unique_identifier_msgs/msg/UUID"))
    for name, text in _GOALS.items():
        goal = f"control_msgs/action/{name}_Goal"
        request, response = service_types(f"control_msgs/{name}_SendGoal")
        types[goal] = _fields(text)
        types[request] = ([], [goal_id, ("goal", (Nodetype.NAME, goal))])
        types[response] = _fields(_GOAL_RESPONSE)
    return types


def _controller_types() -> dict[str, Any]:
    state = "controller_manager_msgs/msg/ControllerState"
    _, fields = _fields(_CONTROLLER_STATE)
    types: dict[str, Any] = {state: ([], fields)}
    for release, lacking in _EARLIER_STATES.items():
        types[state + release] = ([], [field for field in fields if field[0] not in lacking])
        types[_CONTROLLERS + release] = _fields(f"{state}{release}[] controller")
    return types


def message_type(kind: str) -> str:
    full = kind.replace("/", "/msg/")
    if full not in _store().types:
        raise InputError(
            f"{kind} is not one of ROS 2's standard messages; republish its numbers as one, such "
            "as std_msgs/Float64MultiArray"
        )
    return full


def service_types(kind: str) -> tuple[str, str]:
    full = kind.replace("/", "/action/" if kind.endswith("_SendGoal") else "/srv/")
    return f"{full}_Request", f"{full}_Response"


class Codec:
    """One type on the wire. With `has_id`, a request's id comes before the message."""

    def __init__(self, kind: str, has_id: bool = False) -> None:
        self._kind = kind
        self.has_id = has_id
        self._start = _PREFIX + _ID_BYTES if has_id else _PREFIX
        self.type_hash: str = _store().hash_rihs01(kind)
        self.dds_type = _sample_type(kind)

    def qos(self, depth: int, *policies: Any, user_data: str = "") -> Any:
        return Qos(
            Policy.History.KeepLast(depth),
            Policy.Userdata(f"{user_data}typehash={self.type_hash};".encode()),
            Policy.DataRepresentation(use_cdrv0_representation=True),
            *policies,
        )

    def id_in(self, data: bytes) -> bytes:
        return data[_PREFIX : self._start]

    def decoded(self, data: bytes) -> Any:
        plain = data[:_PREFIX] + data[self._start :] if self.has_id else data
        if self._kind == _CONTROLLERS:
            return _controllers_in(plain)
        return _store().deserialize_cdr(plain, self._kind)

    def encoded(self, fields: Any, request_id: bytes = b"") -> bytes:
        message = _built((Nodetype.NAME, self._kind), fields)
        data = bytes(_store().serialize_cdr(message, self._kind, little_endian=True))
        return data[:_PREFIX] + request_id + data[_PREFIX:]


def _controllers_in(data: bytes) -> Any:
    """By the first layout that fits, or None for that of an unknown release."""
    for release in ("", *_EARLIER_STATES):
        with contextlib.suppress(Exception):  # rosbags fails on a wrong layout in many ways
            return _store().deserialize_cdr(data, _CONTROLLERS + release)
    return None


@functools.cache
def _sample_type(kind: str) -> Any:
    """Cyclone checks samples against it. They stay bytes, which rosbags reads without a copy."""
    sample = _struct(kind)
    sample.__init__ = lambda self, data: setattr(self, "data", data)
    sample.serialize = lambda self, **_: self.data
    sample.deserialize = sample
    sample.deserialize_key = sample
    return sample


def _struct(kind: str) -> Any:
    package, folder, name = kind.split("/")
    fields = {field: _idl(*form) for field, form in _store().fielddefs[kind][1]}
    return idl.make_idl_struct(name, f"{package}.{folder}.dds_.{name}_", fields)


@functools.cache
def _idl(form: Any, detail: Any) -> Any:
    if form == Nodetype.NAME:
        return _struct(detail)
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
