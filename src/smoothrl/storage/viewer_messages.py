"""The messages of a recording that Foxglove and Rerun show as they are: pictures and plots."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from smoothrl.core.protocols import Array
from smoothrl.core.timing import SECOND_NS
from smoothrl.perception.encoded_images import RAW, EncodedPicture

# Of the standard types, this is the one that both viewers plot with a name for each number.
JOINT_STATE = "sensor_msgs/msg/JointState"
JOINT_STATE_DEFINITION = f"\n{'=' * 80}\n".join(
    [
        "std_msgs/Header header\nstring[] name\nfloat64[] position\nfloat64[] velocity\n"
        "float64[] effort",
        "MSG: std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id",
        "MSG: builtin_interfaces/Time\nint32 sec\nuint32 nanosec",
    ]
).encode()

_LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"


class JointStates:
    """Packs the messages of one channel, which differ only in their time and their positions."""

    def __init__(self, names: Sequence[str]) -> None:
        self._size = len(names)
        count = struct.pack("<I", self._size)
        # What lies between the stamp and the positions: no frame_id, the names, and their count.
        between = _string("") + count + b"".join(map(_string, names)) + count
        self._names = between + bytes(-len(between) % 8)  # CDR aligns a float64 to 8 bytes
        # The last 8 bytes say that there are no velocities and no efforts.
        self._message = struct.Struct(f"<4sII{len(self._names)}s{self._size}d8x")

    def pack(self, time_ns: int, values: Array) -> bytes:
        seconds, nanos = divmod(time_ns, SECOND_NS)
        positions = values[: self._size].tolist()
        return self._message.pack(_LITTLE_ENDIAN_CDR, seconds, nanos, self._names, *positions)


def picture_message(picture: EncodedPicture, camera: str, time_ns: int) -> Any:
    """A foxglove.CompressedImage or a foxglove.RawImage."""
    seconds, nanos = divmod(time_ns, SECOND_NS)
    stamp = {"seconds": seconds, "nanos": nanos}
    fields: dict[str, Any] = {"timestamp": stamp, "frame_id": camera, "data": picture.data}
    if picture.encoding not in RAW:
        return _types()["foxglove.CompressedImage"](**fields, format=picture.encoding)
    height, width = picture.size
    fields |= {"height": height, "width": width, "step": len(picture.data) // height}
    return _types()["foxglove.RawImage"](**fields, encoding=picture.encoding)


def read_picture(schema: str, data: bytes, is_bgr: bool) -> EncodedPicture:
    message = _types()[schema].FromString(data)
    if schema == "foxglove.CompressedImage":
        return EncodedPicture(message.data, message.format, is_bgr=is_bgr)
    return EncodedPicture(message.data, message.encoding, (message.height, message.width), is_bgr)


@cache
def _types() -> dict[str, Any]:
    """A run without a camera never imports protobuf."""
    from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
    from foxglove_schemas_protobuf.RawImage_pb2 import RawImage

    return {"foxglove.CompressedImage": CompressedImage, "foxglove.RawImage": RawImage}


def _string(text: str) -> bytes:
    data = text.encode(errors="replace") + b"\0"
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)
