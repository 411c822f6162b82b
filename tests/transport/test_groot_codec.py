import contextlib
import io
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from smoothrl.transport.codec import CodecError
from smoothrl.transport.groot_codec import decode, encode

ARRAYS = arrays(st.sampled_from(["u1", "<f4", ">f8", "<i8"]), array_shapes(max_dims=5, max_side=3))


@given(ARRAYS, st.booleans())
def test_an_array_survives_either_encoding(array, as_npy):
    for sent in (array, array.T):
        received = decode(encode({"x": sent}, as_npy))["x"]
        np.testing.assert_array_equal(received, sent, strict=True)


@given(st.booleans(), st.integers(0, 200), st.binary(min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")  # NumPy's, about a damaged header
def test_a_damaged_message_raises_nothing_but_a_codec_error(as_npy, at, damage):
    data = encode({"x": np.ones((2, 3), np.float32)}, as_npy)
    at %= len(data)
    with pytest.raises(CodecError):
        decode(data[:at])
    with contextlib.suppress(CodecError):
        decode(data[:at] + damage + data[at + len(damage) :])


class Touches:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_an_array_of_objects_is_refused_in_either_encoding_and_never_unpickled():
    objects = np.array([Touches()])
    np.save(file := io.BytesIO(), objects)
    later = {b"nd": True, b"shape": [1], b"data": objects.dumps()}
    for record in (
        {"__ndarray_class__": True, "as_npy": file.getvalue()},
        later | {b"kind": b"O", b"type": [["", "|O"]]},
        later | {b"kind": b"", b"type": "|O"},
    ):
        with pytest.raises(CodecError):
            decode(msgpack.packb([{"arm": record}, {}]))
    assert not Path("unpickled").exists()
