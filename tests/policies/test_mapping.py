import re

import numpy as np
import pytest

import smoothrl
from fakes import Camera, Labeller
from helpers import fake_settings
from smoothrl.config.schema import ModelConfig
from smoothrl.policies.mapping import Mapper

IMAGE = np.tile(np.uint8([255, 51, 0]), (30, 60, 1))
SEEN = {
    "arm": np.float32([1, 2, 3]),
    "grip": np.float32([0.5]),
    "cameras": {"top": IMAGE},
    "prompt": "go",
}


def mapper(robot=None, base=None, **model):
    return Mapper(ModelConfig(path="x", **model), robot or {}, base or {})


def test_keys_are_renamed_joined_picked_and_nested():
    inputs = {
        "observation/state": ["arm", "grip"],
        "degrees": {"from": "arm", "columns": [2, 0], "scale": 10, "offset": [0, 1]},
        "images": {
            "high": {
                "from": "cameras.top",
                "size": [8, 8],
                "pad": True,
                "layout": "chw",
                "dtype": "float32",
            }
        },
    }
    sent = mapper(inputs=inputs).observation(SEEN)
    assert list(sent) == ["prompt", *inputs]
    assert (sent["observation/state"].tolist(), sent["degrees"].tolist()) == (
        [1, 2, 3, 0.5],
        [30, 11],
    )
    image = sent["images"]["high"]
    assert (image.shape, image[0, :, 0].tolist()) == ((3, 8, 8), [0, 0, 1, 1, 1, 1, 0, 0])
    np.testing.assert_allclose(image[:, 4, 4], [1, 0.2, 0])


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        ({"rotate": 90}, [[2, 4], [1, 3]]),
        ({"mirror": True}, [[2, 1], [4, 3]]),
        ({"mirror": True, "rotate": 180}, [[3, 4], [1, 2]]),
    ],
)
def test_a_picture_is_mirrored_and_then_rotated(turn, expected):
    image = np.broadcast_to(np.uint8([[1, 2], [3, 4]]), (3, 2, 2))
    sent = mapper(inputs={"x": {"from": "x", **turn}}).observation({"x": image})
    assert sent["x"].tolist() == [expected] * 3


def test_each_quaternion_becomes_an_axis_and_an_angle():
    hands = mapper(inputs={"x": {"from": "x", "axis_angle": [0, 5]}})
    sent = hands.observation({"x": np.float32([0, 0, 0, 1, 7, 0, 0, 1, 0])})
    np.testing.assert_allclose(sent["x"], [0, 0, 0, 7, 0, 0, np.pi])
    with pytest.raises(smoothrl.SmoothRLError, match="no unit quaternion"):
        hands.observation({"x": np.arange(9.0)})


def test_resizing_with_bars_is_what_openpi_does():
    tools = pytest.importorskip("openpi_client.image_tools")
    image = np.random.default_rng(0).integers(256, size=(120, 161, 3), dtype=np.uint8)
    sent = mapper(inputs={"x": {"from": "x", "size": [64, 64], "pad": True}}).observation(
        {"x": image}
    )
    np.testing.assert_array_equal(sent["x"], tools.resize_with_pad(image, 64, 64))


def test_names_and_colour_order_are_matched_as_declared():
    robot = {"action_names": ["a", "b"], "state_names": ["a", "b", "c"], "color_order": "bgr"}
    both = mapper(robot, {"action_names": ["b", "spare", "a"], "state_names": ["c", "a"]})
    sent = both.observation({"state": SEEN["arm"], "image": IMAGE})
    assert (sent["state"].tolist(), sent["image"][0, 0].tolist()) == ([3, 1], [0, 51, 255])
    assert both.actions(np.float32([[1, 2, 3]]), {}).tolist() == [[3, 1]]
    assert both.committed(np.float32([[3, 1]]), {}).tolist() == [[1, 0, 3]]


def test_relative_actions_are_anchored_to_their_observation_and_committed_ones_go_back():
    actions = {"scale": [1, -1], "offset": [0, 1], "relative_to": "arm", "relative": [True, False]}
    relative, chunk = mapper(actions=actions), np.float32([[0.25, 1], [0.5, 0]])
    assert relative.actions(chunk, SEEN).tolist() == [[1.25, 0], [1.5, 1]]
    np.testing.assert_array_equal(relative.committed(relative.actions(chunk, SEEN), SEEN), chunk)


@pytest.mark.parametrize(
    ("robot", "base", "model", "message"),
    [
        (
            {},
            {},
            {"inputs": {"state": "joints"}},
            "model.inputs.state: the observation has no 'joints'; it has image, state",
        ),
        (
            {},
            {},
            {"inputs": {"a": {"from": "image", "sise": 3}}},
            "unknown key model.inputs.a.sise",
        ),
        ({}, {}, {"inputs": {"a": {"size": [3, 3]}}}, "model.inputs.a.from: field required"),
        ({}, {}, {"inputs": {"a": {"from": "state", "layout": "chw"}}}, "are for an image"),
        ({}, {}, {"inputs": {"a": {"from": "state", "rotate": 90}}}, "are for an image"),
        ({}, {}, {"inputs": {"a": {"from": "image", "rotate": 45}}}, "0, 90, 180 or 270"),
        ({}, {}, {"inputs": {"a": {"from": "state", "axis_angle": 0}}}, "needs column 3"),
        ({}, {}, {"actions": {"columns": [0, 1, 7]}}, "needs column 7, but there are only 3"),
        ({}, {}, {"actions": {"scale": 0}}, "must not be 0"),
        (
            {"action_names": ["x", "y", "z"]},
            {"action_names": ["x", "y", "w"]},
            {},
            "do not match at 'z'",
        ),
        ({"action_names": ["x"]}, {}, {}, "must have 3 action_names"),
        (
            {"action_units": "deg"},
            {"action_units": "rad"},
            {},
            "action 0 is in 'deg' for the robot and in 'rad'",
        ),
        ({"color_order": "BRG"}, {}, {}, "the robot's metadata has a bad color_order"),
        (
            {},
            {"inputs": {"image": {"shape": [3, 16, 16], "dtype": "float32"}}},
            {},
            "give it size: [16, 16], layout: chw, dtype: float32",
        ),
        ({}, {"inputs": {"wrist": {"shape": [3]}}}, {}, "the base needs 'wrist'"),
    ],
)
def test_a_mismatch_is_refused_before_motion(robot, base, model, message):
    env, policy = Camera(robot), Labeller()
    policy.metadata |= base
    with pytest.raises(smoothrl.InputError, match=re.escape(message)):
        smoothrl.improve(env, policy, fake_settings(model={"encoder": "none", **model}))
    assert not env.sent
