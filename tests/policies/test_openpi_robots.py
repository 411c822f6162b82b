"""examples/openpi's configs send what openpi's own clients send, and execute what those do."""

import gymnasium as gym
import numpy as np
import pytest

import smoothrl
from helpers import ROOT
from servers import stock_server
from smoothrl.config.settings import merge, read_file

tools = pytest.importorskip("openpi_client.image_tools")

QUIET = {"start": 0, "end": 0}


class Robot(gym.Env):
    """It always sees the same, and keeps what it is sent."""

    def __init__(self, seen, size):
        self.seen = seen
        self.commands = []
        self.observation_space = space_of(seen)
        self.action_space = gym.spaces.Box(-1, 1, (size,))

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        self.commands.append(np.array(action))
        return self.seen, 0.0, False, len(self.commands) % 8 == 0, {"is_success": True}


def space_of(value):
    if isinstance(value, dict):
        return gym.spaces.Dict({key: space_of(part) for key, part in value.items()})
    if value.dtype == np.uint8:
        return gym.spaces.Box(0, 255, value.shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, value.shape, value.dtype)


def picture(seed, height, width):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def padded(image):
    return tools.resize_with_pad(np.ascontiguousarray(image), 224, 224)


def exchange(name, seen, row, rows):
    """The last request, and the last command, when the server answers with `rows` of `row`."""
    requests = []

    def answer(obs, _):
        requests.append(obs)
        return {"actions": np.tile(row, (rows, 1))}

    robot = Robot(seen, len(row))
    with stock_server(answer) as url:
        here = {
            "environment": {"sim": True},
            "model": {"path": url, "encoder": "none"},
            "train": {"warmup_episodes": 1, "episodes": 0, "residual_bound": 0.1, "noise": QUIET},
            "eval": {"episodes": 0},
        }
        config = merge(read_file(ROOT / "examples" / "openpi" / f"{name}.yaml"), here)
        smoothrl.improve(robot, config=config, progress=False)
    assert requests[-1].pop("prompt") == config["environment"]["prompt"]
    return requests[-1], robot.commands[-1]


def test_libero():
    half = 3.2 / 2  # its hand points down, so the angle lies on either side of pi
    seen = {
        "agentview_image": picture(0, 256, 256),
        "robot0_eye_in_hand_image": picture(1, 256, 256),
        "robot0_eef_pos": np.array([0.1, 0.2, 0.9]),
        "robot0_eef_quat": np.array([0.8 * np.sin(half), 0.6 * np.sin(half), 0, np.cos(half)]),
        "robot0_gripper_qpos": np.array([0.03, -0.03]),
    }
    moves = np.linspace(-0.5, 0.5, 6)
    sent, command = exchange("libero", seen, [*moves, -0.97], rows=10)
    state = [0.1, 0.2, 0.9, 2.56, 1.92, 0, 0.03, -0.03]
    np.testing.assert_allclose(sent.pop("observation/state"), state, atol=1e-6)
    pictures = {
        "observation/image": padded(seen["agentview_image"][::-1, ::-1]),
        "observation/wrist_image": padded(seen["robot0_eye_in_hand_image"][::-1, ::-1]),
    }
    np.testing.assert_equal(sent, pictures)
    np.testing.assert_allclose(command, [*moves, -1], atol=1e-6)


def test_droid():
    seen = {
        "left_image": picture(0, 180, 320),
        "wrist_image": picture(1, 180, 320),
        "joint_position": np.arange(7) / 4,
        "gripper_position": np.array([0.25]),
    }
    speeds = np.linspace(-1.2, 1.2, 7)
    sent, command = exchange("droid", seen, [*speeds, 0.6], rows=10)
    expected = {
        "observation/exterior_image_1_left": padded(seen["left_image"]),
        "observation/wrist_image_left": padded(seen["wrist_image"]),
        "observation/joint_position": seen["joint_position"],
        "observation/gripper_position": seen["gripper_position"],
    }
    np.testing.assert_equal(sent, expected)
    np.testing.assert_allclose(command, [*speeds.clip(-1, 1), 1], atol=1e-6)


def test_aloha():
    read = ["cam_high", "cam_left_wrist", "cam_right_wrist"]
    cameras = {name: picture(i, 120, 160) for i, name in enumerate([*read, "cam_low"])}
    seen = {"qpos": np.arange(14) / 16, "images": cameras}
    sent, command = exchange("aloha", seen, seen["qpos"] + 0.01, rows=50)
    pictures = {name: padded(cameras[name]).transpose(2, 0, 1) for name in read}
    np.testing.assert_equal(sent, {"state": seen["qpos"], "images": pictures})
    np.testing.assert_allclose(command, seen["qpos"] + 0.01, atol=1e-6)
