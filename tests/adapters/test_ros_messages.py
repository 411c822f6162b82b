"""The parts of a ROS robot that need no other node."""

import io
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from smoothrl.adapters.ros import cdr, images
from smoothrl.adapters.ros.env import RosEnv
from smoothrl.adapters.ros.observations import joints_in, numbers_in
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve

SIZES = st.tuples(st.integers(1, 4), st.integers(1, 4))
LEAST = {"observations": {"state": "/state"}, "commands": {"topic": "/command", "axes": ["x"]}}


def raw(pixels, encoding, padding=0, is_big=False):
    rows = [
        row.astype(row.dtype.newbyteorder("<>"[is_big])).tobytes() + b"\xff" * padding
        for row in pixels
    ]
    sizes = {"height": len(pixels), "width": pixels.shape[1], "step": len(rows[0])}
    return SimpleNamespace(encoding=encoding, is_bigendian=is_big, data=b"".join(rows), **sizes)


def compressed(pixels, text, header=b"", kind="PNG"):
    Image.fromarray(pixels).save(data := io.BytesIO(), kind)
    return images.from_compressed(SimpleNamespace(format=text, data=header + data.getvalue()))


@settings(max_examples=60)
@given(
    SIZES.flatmap(lambda size: arrays(np.uint16, (*size, 4))),
    st.sampled_from(["rgb", "bgr", "rgba", "bgra", "mono"]),
    st.sampled_from([8, 16]),
    st.integers(0, 5),
    st.booleans(),
)
def test_a_picture_is_rgb_whatever_its_order_depth_padding_and_endianness(
    rgba, order, bits, padding, is_big
):
    high = (rgba >> 8).astype(np.uint8)
    channels = [0] if order == "mono" else ["rgba".index(channel) for channel in order]
    message = raw((high if bits == 8 else rgba)[..., channels], f"{order}{bits}", padding, is_big)
    picture = images.from_raw(message)
    assert picture.dtype == np.uint8 and picture.flags.c_contiguous
    assert np.array_equal(picture, high[..., : 1 if order == "mono" else 3])


@settings(max_examples=30)
@given(arrays(np.uint16, SIZES), st.integers(0, 5), st.booleans())
def test_depth_is_in_metres_with_zero_where_there_is_none(millimetres, padding, is_big):
    metres = millimetres.astype(np.float32) / 1000
    for depth in (
        images.from_raw(raw(millimetres, "16UC1", padding, is_big)),
        images.from_raw(raw(np.where(metres, metres, np.float32("nan")), "32FC1", padding, is_big)),
        compressed(millimetres, "16UC1; compressedDepth png", bytes(12)),
        compressed(millimetres, "16UC1; png compressed"),
    ):
        assert depth.dtype == np.float32 and depth == pytest.approx(metres)


def test_compressed_float_depth_is_quantised_inversely():
    header = struct.pack("<iff", 0, 10_100, -1009)  # of the default settings, to 10 m
    depth = compressed(np.array([[0, 4041]], np.uint16), "32FC1; compressedDepth", header)
    assert depth.tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("jpeg", [200, 100, 0]),
        ("rgb8; jpeg compressed bgr8", [200, 100, 0]),
        ("bgr8; jpeg compressed rgb8", [0, 100, 200]),
    ],
)
def test_a_compressed_picture_has_the_colours_that_image_transport_gives(text, expected):
    picture = compressed(np.full((8, 8, 3), [200, 100, 0], np.uint8), text, kind="JPEG")
    assert picture[4, 4].tolist() == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(
    ("encoding", "order"), [("yuv422", [1, 0, 3, 2]), ("yuv422_yuy2", [0, 1, 2, 3])]
)
def test_yuv_becomes_rgb(encoding, order):
    red, white_and_black = [81, 90, 81, 240], [235, 128, 16, 128]  # Y, U, Y, V
    pixels = np.array([red, white_and_black], np.uint8)[:, order].reshape(1, 4, 2)
    expected = [[255, 0, 0], [255, 0, 0], [255] * 3, [0] * 3]
    assert np.abs(images.from_raw(raw(pixels, encoding))[0] - np.array(expected)).max() <= 1


@pytest.mark.parametrize(
    "text",
    [
        "bayer_rggb8; png compressed ",
        "bayer_gbrg8; jpeg compressed bayer_gbrg8",
        "bayer_rggb8; jpeg compressed mono8",
        "yuv422; jpeg compressed mono8",
    ],
)
def test_a_colour_camera_is_not_taken_for_a_grey_one(text):
    grey = np.zeros((4, 4), np.uint8)
    assert compressed(grey, "mono8; png compressed ").shape == (4, 4, 1)
    with pytest.raises(InputError, match="has lost its colours; have the driver or image_proc"):
        compressed(grey, text)


def test_a_damaged_message_says_what_is_wrong():
    (message := raw(np.zeros((2, 2, 3), np.uint8), "rgb8")).data = bytes(11)
    with pytest.raises(InputError, match="11 bytes, with 6 to a row, do not hold 2 x 2"):
        images.from_raw(message)
    with pytest.raises(InputError, match="'h264' is not a whole JPEG or PNG"):
        images.from_compressed(SimpleNamespace(format="h264", data=bytes(40)))
    with pytest.raises(InputError, match="2 names, and 1 in position"):
        joints_in(SimpleNamespace(name=["a", "b"], position=[1]))


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        ("sensor_msgs/NavSatFix", ["status.status", "status.service", "latitude"]),
        ("nav_msgs/Odometry", ["pose.pose.position.x", "pose.pose.position.y"]),
        ("sensor_msgs/Joy", ["axes", "buttons"]),
    ],
)
def test_a_message_has_its_numbers_in_order_without_its_header_or_constants(kind, parts):
    codec = cdr.Codec(cdr.message_type(kind))
    assert list(numbers_in(codec.decoded(codec.encoded({}))))[: len(parts)] == parts


def test_a_type_has_the_hash_that_ros_2_gives_it():
    known = "RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18"
    assert cdr.Codec("std_msgs/msg/String").type_hash == known
    with pytest.raises(InputError, match="my_msgs/Touch is not one of ROS 2's standard messages"):
        cdr.message_type("my_msgs/Touch")


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"version": 3}, "version must be 1 or 2"),
        ({"observation": {}}, r"unknown key environment.kwargs.observation; the keys there are v"),
        ({"observations": {"state": "state"}}, "state.topic must be a full ROS name"),
        ({"observations": {"state": {"topic": "/a", "joint": []}}}, "joint; .* topic, joints, "),
        ({"observations": {"state": ["/a", {}]}}, r"state\[1\].topic is missing"),
        ({"commands": "/command"}, "commands needs either joints, or axes"),
        ({"commands": {"topic": "/a", "joints": ["b", "b"]}}, "joints has 'b' twice"),
        ({"commands": [LEAST["commands"]] * 2}, "has /command twice"),
        ({"commands": {"joints": ["b"]}}, "needs either a topic, or a gripper's action"),
        ({"commands": {"action": "/a", "joints": ["b", "c"]}}, "takes one joint"),
        ({"commands": {"action": "/a", "joints": "b", "duration_sec": 1}}, "takes no frame_id or"),
        ({"commands": LEAST["commands"] | {"max_effort": 5}}, "which only an action takes"),
        ({"commands": {"action": "/a", "joints": "b"}, "version": 1}, "which needs ROS 2"),
        ({"reset": "/reset"}, "reset must be a section, with keys among topic, service"),
        ({"reset": {"topic": "/reset"}}, "reset needs settle_sec"),
        ({"success": {"topic": "/a", "service": "/b"}}, "needs either a topic or a service"),
        ({"stale_sec": 0}, "stale_sec must be greater than 0"),
    ],
)
def test_bad_settings_are_refused_before_ros_is_joined(stated, message):
    with pytest.raises(InputError, match=message):
        RosEnv(LEAST | stated, ["position"])


def test_a_missing_client_names_what_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(InputError, match="ROS 2 needs rosbags: pip install cyclonedds rosbags"):
        RosEnv(LEAST, ["position"])
    monkeypatch.setitem(sys.modules, "genpy", None)
    monkeypatch.delitem(sys.modules, "smoothrl.adapters.ros.ros1", raising=False)
    with pytest.raises(InputError, match="ROS 1 needs genpy: source your ROS installation"):
        RosEnv(LEAST | {"version": 1}, ["position"])


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({}, "set timing.clock: wall"),
        ({"timing": {"clock": "wall"}, "async": {"rollout_workers": 2}}, "the same ROS topics"),
    ],
)
def test_a_simulation_behind_ros_is_one_robot_in_real_time(stated, message):
    with pytest.raises(InputError, match=message):
        resolve([{"environment": {"name": "ros", "sim": True}, "model": {"path": "throw"}}, stated])
