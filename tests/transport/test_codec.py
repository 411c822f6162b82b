import contextlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from smoothrl.transport.codec import CodecError, decode, encode

DTYPES = hnp.boolean_dtypes() | hnp.integer_dtypes() | hnp.floating_dtypes(sizes=(16, 32, 64))


@given(hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0)))
def test_any_numeric_array_comes_back_the_same_and_writable(array):
    back = decode(encode({"nested": {"a": array.T}}))["nested"]["a"]
    assert back.dtype == array.dtype
    assert back.flags.writeable
    np.testing.assert_array_equal(back, array.T)


def test_a_scalar_keeps_its_type():
    assert type(decode(encode({"a": np.float32(1.5)}))["a"]) is np.float32


@pytest.mark.parametrize("value", [np.array([{}]), np.array([1j]), np.zeros(1, "i4,i4"), object()])
def test_objects_records_and_complex_numbers_are_not_sent(value):
    with pytest.raises(CodecError):
        encode({"a": value})


@pytest.mark.parametrize(("dtype", "shape"), [("|O", [1]), ("<f4", [10**12]), ("nonsense", [2])])
def test_an_array_that_lies_about_itself_is_refused(dtype, shape):
    array = {b"__ndarray__": True, b"data": bytes(8), b"dtype": dtype, b"shape": shape}
    with pytest.raises(CodecError):
        decode(msgpack.packb({"a": array}))


@settings(max_examples=500)
@given(st.data())
def test_damaged_bytes_give_a_message_or_a_codec_error(data):
    damaged = bytearray(encode({"a": np.ones((2, 2)), "b": np.int8(3), "c": [1, "x"]}))
    for _ in range(data.draw(st.integers(1, 3))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(CodecError):
        assert isinstance(decode(bytes(damaged)), dict)
