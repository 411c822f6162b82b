"""The adapter's own rules. tests/in_lerobot has it under the real LeRobot."""

from types import SimpleNamespace

import numpy as np
import pytest

import fakes
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.core.errors import InputError


@pytest.fixture
def env():
    return LeRobotEnv("fakes:Cart")


def test_a_safe_stop_keeps_the_last_target_and_stops_the_wheels(env):
    env.reset()
    env.safe_stop()
    assert env.robot.sent == []  # nothing has moved yet
    *_, info = env.step(np.float32([3, 2]))
    env.safe_stop()
    assert (info["executed_action"], env.robot.sent[-1]) == ([1, 2], {"arm.pos": 1, "x.vel": 0})


def test_an_arm_that_the_operator_has_moved_is_not_sent_back(env):
    env.step(np.float32([1, 2]))
    env.safe_stop()
    env.reset()
    env.safe_stop()
    assert len(env.robot.sent) == 2
    env.step(np.float32([1, 2]))
    env.reset()  # with no stop before it
    assert env.robot.sent[-1] == {"arm.pos": 0.5, "x.vel": 0}


def test_the_action_mode_and_not_the_name_says_what_is_held():
    env = LeRobotEnv("fakes:Cart", action_mode=["delta"])
    env.step(np.float32([1, 1]))
    env.safe_stop()
    assert env.robot.sent[-1] == {"arm.pos": 0, "x.vel": 0}


def test_an_uncalibrated_robot_is_refused():
    with pytest.raises(InputError, match="lerobot-calibrate"):
        LeRobotEnv("fakes:UncalibratedCart")


def test_a_robot_shaped_like_lekiwis_client_connects_and_stops(monkeypatch):
    class Client(fakes.Cart):
        is_calibrated = None

        def connect(self):
            super().connect()

        def send_action(self, action):
            return super().send_action(action) | {"action": np.zeros(2)}

    monkeypatch.setattr(fakes, "Cart", Client)
    env = LeRobotEnv("fakes:Cart")
    env.step(np.float32([1, 2]))
    env.safe_stop()
    assert env.robot.sent[-1] == {"arm.pos": 1, "x.vel": 0}


def test_a_robot_from_a_callable_keeps_its_torque_in_every_arm(monkeypatch):
    def releasing():
        return SimpleNamespace(disable_torque_on_disconnect=True)

    class TwoArms(fakes.Cart):
        """As in LeRobot, each arm has a config of its own, which its disconnect reads."""

        config = releasing()
        left_arm = SimpleNamespace(config=releasing())
        right_arm = SimpleNamespace(config=releasing())

        def disconnect(self):
            parts = (self, self.left_arm, self.right_arm)
            self.released = [part.config.disable_torque_on_disconnect for part in parts]

    monkeypatch.setattr(fakes, "Cart", TwoArms)
    env = LeRobotEnv("fakes:Cart")
    env.close()
    assert env.robot.released == [False] * 3
