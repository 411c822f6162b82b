"""LeRobot's own teleoperators, made from their configs, with stand-ins for the hardware."""

import json
import os
import shutil
import subprocess
import sys
import time
from unittest.mock import MagicMock

import numpy as np
import pygame
import pytest
from in_lerobot.hardware import calibrated, robot_info
from lerobot.teleoperators import TeleoperatorConfig

from helpers import ROOT, SUPPORT, wait_until
from smoothrl.adapters.leader_arm import Leader, _make
from smoothrl.core.errors import InputError

pytestmark = pytest.mark.lerobot

ARM, ARMS = {"port": "a"}, {"left_arm_config": {"port": "a"}, "right_arm_config": {"port": "b"}}
LEADERS = {
    **dict.fromkeys(["so100_leader", "so101_leader", "koch_leader", "openarm_mini"], ARM),
    **dict.fromkeys(["openarm_leader", "rebot_102_leader"], ARM),
    **dict.fromkeys(["bi_so_leader", "bi_openarm_mini", "bi_openarm_leader"], ARMS),
    "bi_rebot_102_leader": ARMS,
    "omx_leader": ARM,
    "reachy2_teleoperator": {"with_mobile_base": False},
}


def polled(leader):
    """What it commands after a whole poll from now."""
    for _ in range(2):
        now = time.monotonic()
        wait_until(lambda now=now: leader._link.latest.at > now)
    return leader.read(None, None)


def test_the_manual_lists_every_teleoperator_that_lerobot_ships():
    _make({"type": "gamepad", "calibration_dir": "calibration"})
    manual, kinds = (
        (ROOT / "docs" / "robots.md").read_text(),
        TeleoperatorConfig.get_known_choices(),
    )
    assert [kind for kind in kinds if f"`{kind}`" not in manual] == []


@pytest.mark.parametrize("kind", LEADERS)
def test_the_robot_moves_as_far_as_a_leader_arm_does(hardware, kind):
    settings = calibrated(_make, {"type": kind, **LEADERS[kind]})
    if kind == "omx_leader":  # connecting rewrites its gripper, so its calibration is fixed
        device = _make(settings)
        device.bus.connect()
        device.calibrate()
    robot = robot_info(len(_make(settings).action_features))
    leader = Leader(robot, settings)
    assert leader.read(None, None) is None
    robot.keys.append("i")
    np.testing.assert_allclose(polled(leader), robot.held, atol=1e-4)
    hardware.move_everything()
    assert np.abs(polled(leader) - robot.held).max() > 0.5
    leader.close()


@pytest.mark.parametrize("kind", ["so101_leader", "bi_so_leader", "openarm_mini"])
def test_a_leader_with_motors_goes_to_the_robots_pose_and_then_goes_slack(hardware, kind):
    settings = calibrated(_make, {"type": kind, **LEADERS[kind]})
    names = list(_make(settings).action_features)
    robot = robot_info(len(names), names=names)
    robot.held[["gripper" in name for name in names]] = -7 if kind == "openarm_mini" else 7
    leader = Leader(robot, settings)
    robot.keys.append("i")
    assert polled(leader).tolist() == robot.held.tolist()
    wait_until(lambda: all(hardware.servos.all("Torque_Enable")))
    wait_until(lambda: leader.read(None, None) is not None and not leader.is_lining_up)
    np.testing.assert_allclose(leader._link.latest.values, robot.held, atol=0.2)
    assert not any(hardware.servos.all("Torque_Enable"))
    assert polled(leader).tolist() == robot.held.tolist()
    leader.close()


def test_a_leader_arm_steers_the_arm_of_a_robot_that_also_has_wheels(hardware):
    settings = calibrated(_make, {"type": "so101_leader", **ARM})
    robot = robot_info(9, is_delta=[False] * 6 + [True] * 3)
    leader = Leader(
        robot, settings, [None, *list(_make(settings).action_features)[1:], *[None] * 3]
    )
    robot.keys.append("i")
    polled(leader)
    hardware.servos.move(600)
    moved = [0, *[100 * 360 / 4095] * 4, 10]
    np.testing.assert_allclose(polled(leader), [*np.add(7, moved), 0, 0, 0], atol=1e-3)
    leader.close()


@pytest.fixture
def pad(monkeypatch):
    """A joystick under the real pygame, with its takeover button held and a stick half over."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    joystick = MagicMock(get_axis=lambda axis: -0.5 * (axis == 1), get_button=lambda _: False)
    monkeypatch.setattr("pygame.joystick.get_count", lambda: 1)
    monkeypatch.setattr("pygame.joystick.Joystick", lambda _: joystick)

    def steering(robot):
        leader = Leader(robot, {"type": "gamepad", "calibration_dir": "calibration"})
        assert leader.read(None, None) is None
        joystick.get_button = lambda button: button == 5
        pygame.event.post(pygame.event.Event(pygame.JOYBUTTONDOWN, button=7))  # opens the gripper
        return leader

    return steering


def test_a_gamepad_gives_a_robot_of_deltas_lerobots_own_values(pad):
    leader = pad(robot_info(4, is_delta=True))
    assert polled(leader).tolist() == polled(leader).tolist() == [0.5, 0, 0, 2]
    leader.close()


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_gamepad_sets_the_speed_of_a_robot_of_positions(pad, is_absolute):
    leader = pad(robot := robot_info(4, is_absolute=is_absolute))
    for frames in (1, 2, 3):
        robot.held = polled(leader)
        assert (robot.held - 7 * is_absolute).tolist() == [frames / 8, 0, 0, frames / 4]
    leader.close()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("keyboard", "use keyboard_ee"),
        ("phone", "inverse kinematics"),
        ("gamepad", "must be plugged in"),
        ("keyboard_ee", "X11"),
    ],
)
def test_a_teleoperator_that_cannot_steer_is_refused(kind, message, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("pygame.joystick.get_count", lambda: 0)
    monkeypatch.setattr("lerobot.teleoperators.keyboard.teleop_keyboard.PYNPUT_AVAILABLE", False)
    with pytest.raises(InputError, match=message):
        Leader(robot_info(4), {"type": kind, "calibration_dir": "calibration"})


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_a_keyboard_takeover_lasts_while_a_key_is_held():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            environment = {
                k: v for k, v in os.environ.items() if "wayland" not in f"{k}{v}".lower()
            }
            environment["DISPLAY"] = f":{server.stdout.readline().strip()}"
            environment["PYTHONPATH"] = f"{ROOT / 'src'}:{SUPPORT}"
            script = [sys.executable, "-m", "in_lerobot.keyboard_session"]
            result = subprocess.run(script, env=environment, capture_output=True, text=True)
        finally:
            server.terminate()
    assert result.returncode == 0, result.stderr
    arm = [[0, -1, 0, 1], [0, 1, 0, 1], [0, 1, 0, 0], [0, 1, 0, 1], None]
    assert json.loads(result.stdout.splitlines()[-1]) == [*arm, "stopped", [1, 0], [0, 0]]
