"""DDS topics that carry bytes, and are matched by the name of their type alone.

rmw_cyclonedds puts an id before each request and reply, but leaves it out of the type that it
advertises. Cyclone's Python binding always advertises a type and holds each sample to it, so no
type of the binding's can both match such a service and read it. Its C library needs no type.
"""

import ctypes
from typing import Any

from cyclonedds import core, internal
from cyclonedds.topic import Topic

_LIBRARY = internal.load_cyclonedds()
_ONE_OCTET = (ctypes.c_uint32 * 3)(0x01010000, 0, 0)  # Cyclone's opcodes; any sample begins so
_WHOLE_SAMPLE = 2  # ddsi_serdata_kind, as opposed to a key
_ANY_STATE = 0  # as a mask of samples
_ALIGNMENT = 4  # bytes, to which RTPS pads a sample


class _Descriptor(ctypes.Structure):
    """dds_topic_descriptor_t, as far as it is read when no flag is set."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("alignment", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("key_count", ctypes.c_uint32),
        ("type_name", ctypes.c_char_p),
        ("keys", ctypes.c_void_p),
        ("opcode_count", ctypes.c_uint32),
        ("opcodes", ctypes.POINTER(ctypes.c_uint32)),
        ("xml", ctypes.c_char_p),
    )


class _Span(ctypes.Structure):
    """struct iovec."""

    _fields_ = (("start", ctypes.c_char_p), ("size", ctypes.c_size_t))


_from_bytes = _LIBRARY["ddsi_serdata_from_ser_iov"]
_from_bytes.restype = ctypes.c_void_p


def topic(participant: Any, name: str, data_type: Any) -> Any:
    """One of the binding's topics, which advertises only the name of `data_type`."""
    data_type.__idl__.populate()
    descriptor = _Descriptor(
        size=1,
        alignment=1,
        type_name=data_type.__idl__.idl_transformed_typename.encode(),
        opcode_count=2,
        opcodes=_ONE_OCTET,
        xml=b"",
    )
    handle = _LIBRARY["dds_create_topic"](
        participant._ref, ctypes.byref(descriptor), name.encode(), None, None
    )
    made = Topic.__new__(Topic)
    core.Entity.__init__(made, handle)
    made.data_type = data_type
    return made


def write(writer: Any, data: bytes) -> None:
    padded = data + bytes(-len(data) % _ALIGNMENT)
    sertype = ctypes.c_void_p()
    _checked(_LIBRARY["dds_get_entity_sertype"](writer._ref, ctypes.byref(sertype)))
    span = _Span(padded, len(padded))
    sample = _from_bytes(
        sertype, _WHOLE_SAMPLE, ctypes.c_size_t(1), ctypes.byref(span), ctypes.c_size_t(span.size)
    )
    _checked(_LIBRARY["dds_writecdr"](writer._ref, ctypes.c_void_p(sample)))


def take(reader: Any) -> list[bytes]:
    taken = []
    sample = ctypes.c_void_p()
    info = internal.dds_c_t.sample_info()
    while _checked(
        _LIBRARY["dds_takecdr"](
            reader._ref, ctypes.byref(sample), 1, ctypes.byref(info), _ANY_STATE
        )
    ):
        if info.valid_data:
            size = _LIBRARY["ddsi_serdata_size"](sample)
            data = ctypes.create_string_buffer(size)
            _LIBRARY["ddsi_serdata_to_ser"](sample, ctypes.c_size_t(0), ctypes.c_size_t(size), data)
            taken.append(data.raw)
        _LIBRARY["ddsi_serdata_unref"](sample)
    return taken


def _checked(status: int) -> int:
    if status < 0:
        raise core.DDSException(status, "Occurred in a call to a service")
    return status
