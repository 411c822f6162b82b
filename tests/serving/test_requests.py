import contextlib
import json

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.core.errors import RequestError
from smoothrl.perception.images import to_jpeg
from smoothrl.perception.observation import flatten
from smoothrl.serving.requests import make_query, read_json, read_msgpack

LEAVES = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=4)
)
ARRAYS = st.fixed_dictionaries(
    {
        b"data": st.binary(max_size=16) | LEAVES,
        b"dtype": st.sampled_from(["<f4", "|u1", "<U1", "|O8", "<f9", "|S0"]) | LEAVES,
    },
    optional={
        b"__ndarray__": LEAVES,
        b"__npgeneric__": LEAVES,
        b"__jpeg__": st.binary(max_size=8) | LEAVES,
        b"shape": st.lists(st.integers(-2, 5) | LEAVES, max_size=3) | LEAVES,
    },
)
KEYS = st.sampled_from(["state", "committed_actions", "reset", "prompt", "x"])


def nested(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
    )


def assert_clean(query):
    for value in flatten(query.observation).values():
        if isinstance(value, float) or getattr(value, "dtype", np.dtype(int)).kind == "f":
            assert np.isfinite(value).all()


@settings(max_examples=400)
@given(st.dictionaries(KEYS, nested(LEAVES | ARRAYS), max_size=3).map(msgpack.packb) | st.binary())
def test_any_frame_is_a_finite_query_or_a_request_error(data):
    with contextlib.suppress(RequestError):
        obs, envelope = read_msgpack(data)
        assert_clean(make_query(obs, "", envelope, 1000))


@settings(max_examples=400)
@given(nested(LEAVES | st.integers(10**400, 10**401)))
def test_any_json_is_a_finite_query_or_a_request_error(obs):
    with contextlib.suppress(RequestError):
        body = read_json(json.dumps({"obs": obs}).encode(), ("obs",))
        assert_clean(make_query(body["obs"], "obs", {}))


def test_nested_whole_numbers_are_an_image_and_anything_else_is_float():
    obs = {"image": [[[0, 128, 255]]], "state": [1, 2], "depth": [[[0, 300, 1]]]}
    assert [v.dtype for v in make_query(obs, "obs", {}).observation.values()] == [
        np.uint8,
        np.float32,
        np.float32,
    ]


def test_a_small_jpeg_may_not_unfold_past_the_size_limit():
    image = {b"__jpeg__": to_jpeg(np.zeros((100, 100, 3), np.uint8), 50)}
    assert make_query({"a": image}, "", {}, 50_000).observation["a"].shape == (100, 100, 3)
    with pytest.raises(RequestError, match="'b' is malformed: 100 x 100 pixels exceed"):
        make_query({"a": image, "b": image}, "", {}, 50_000)
