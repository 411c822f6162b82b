"""GR00T's messages: msgpack, with either of its two encodings of an array. Nothing here runs code.

PyPI's msgpack-numpy, which defines the later encoding, would unpickle an array of objects.
"""

import io
from typing import Any

import msgpack
import numpy as np

from smoothrl.core.protocols import Message
from smoothrl.transport.codec import CodecError, unpack_array


def encode(request: Message, as_npy: bool) -> bytes:
    """Arrays go as .npy files, or else as msgpack-numpy lays them out."""

    def pack(array: Any) -> dict[Any, Any]:
        if as_npy:
            file = io.BytesIO()
            np.save(file, array, allow_pickle=False)
            return {"__ndarray_class__": True, "as_npy": file.getvalue()}
        layout = {b"type": array.dtype.str, b"kind": b"", b"shape": array.shape}
        return {b"nd": True, **layout, b"data": array.tobytes()}

    return bytes(msgpack.packb(request, default=pack))


def decode(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, object_hook=_unpack, strict_map_key=False)
    except Exception as error:  # NumPy's reader raises many kinds
        raise CodecError(f"malformed message: {error or type(error).__name__}") from None


def _unpack(record: dict[Any, Any]) -> Any:
    if "__ndarray_class__" in record:
        return np.lib.format.read_array(io.BytesIO(record["as_npy"]), allow_pickle=False)
    if b"nd" not in record:
        return record
    if record.get(b"kind"):
        raise TypeError("an array of objects or records, which smoothrl never unpickles")
    layout = {b"dtype": record[b"type"], b"shape": record.get(b"shape", [])}
    return unpack_array({b"__ndarray__": True, b"data": record[b"data"], **layout})
