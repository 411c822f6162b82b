"""LeRobot's own robots, made from their configs, with stand-ins for the hardware."""

import json
import threading
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest
import zmq
from in_lerobot.hardware import calibrated
from lerobot.robots import RobotConfig

from helpers import ROOT, wait_until
from smoothrl.adapters.lerobot import LeRobotEnv, _make
from smoothrl.adapters.lerobot_devices import device_config
from smoothrl.core.errors import InputError
from smoothrl.records.calibration import in_units, other_unit

pytestmark = [pytest.mark.lerobot, pytest.mark.usefixtures("hardware")]

ARM, ARMS = {"port": "a"}, {"left_arm_config": {"port": "a"}, "right_arm_config": {"port": "b"}}
ON_SERVOS = {
    **dict.fromkeys(["so100_follower", "so101_follower", "koch_follower", "omx_follower"], ARM),
    "hope_jr_arm": ARM,
    "hope_jr_hand": ARM | {"side": "right"},
    "lekiwi": ARM | {"cameras": {}},
    "bi_so_follower": ARMS,
}
ROBOTS = ON_SERVOS | {
    "openarm_follower": ARM | {"use_velocity_and_torque": True},
    "bi_openarm_follower": ARMS,
    "rebot_b601_follower": ARM,
    "bi_rebot_b601_follower": ARMS,
    "reachy2": {},
}
CAMERA = {"type": "opencv", "index_or_path": 0, "width": 32, "height": 24, "fps": 30}


def test_the_manual_lists_every_robot_that_lerobot_ships():
    device_config("robots", "RobotConfig", {"type": "reachy2"}, "robot")
    manual = (ROOT / "docs" / "robots.md").read_text()
    assert [kind for kind in RobotConfig.get_known_choices() if f"`{kind}`" not in manual] == []


@pytest.mark.parametrize("kind", ROBOTS)
def test_a_robot_follows_its_commands_stops_and_keeps_its_torque(hardware, kind):
    env = LeRobotEnv(calibrated(_make, {"type": kind, **ROBOTS[kind]}))
    names = env.metadata["action_names"]
    is_position = np.array([name.endswith(".pos") for name in names])
    seen, info = env.reset()
    assert seen in env.observation_space and env.metadata["state_names"] == names
    start = np.float32(info["executed_action"])
    seen, *_, info = env.step(start - 2 * is_position + 0.1 * ~is_position)
    executed = np.float32(info["executed_action"])
    assert np.median((executed - start)[is_position]) == pytest.approx(-2, abs=0.01)
    env.safe_stop()
    for state in (seen["observation.state"], env.get_observation()["observation.state"]):
        np.testing.assert_allclose(state[is_position], executed[is_position], atol=0.25)
    if kind == "lekiwi":
        assert hardware.servos.all("Goal_Velocity") == [0] * 9
    if kind == "reachy2":
        assert (seen["observation.state"][-3:] > 0).all() and not state[-3:].any()
    torque = hardware.servos.all("Torque_Enable")
    env.close()
    assert hardware.servos.all("Torque_Enable") == torque == [1] * len(torque)


@pytest.mark.parametrize("kind", [*ON_SERVOS, "openarm_follower", "rebot_b601_follower"])
def test_an_uncalibrated_robot_is_refused_without_a_question(kind):
    with pytest.raises(InputError, match="lerobot-calibrate"):
        LeRobotEnv({"type": kind, **ROBOTS[kind], "calibration_dir": "calibration"})


@pytest.mark.parametrize("kind", ON_SERVOS)
def test_a_robot_on_servos_declares_the_calibration_of_each_joint(kind):
    declared = LeRobotEnv(calibrated(_make, {"type": kind, **ROBOTS[kind]})).metadata
    joints = [name for name in declared["action_names"] if name.endswith(".pos")]
    assert list(declared["calibration"]) == joints


@pytest.mark.parametrize("use_degrees", [False, True])
def test_an_so_arms_own_readings_give_their_unit_away(hardware, use_degrees):
    settings = calibrated(_make, {"type": "so101_follower", **ARM})
    other = LeRobotEnv(settings | {"use_degrees": not use_degrees}).metadata
    env = LeRobotEnv(settings | {"use_degrees": use_degrees})
    states = []
    for position in (123, 877):
        hardware.servos.move(position)
        states.append(env.get_observation()["observation.state"])
    assert other_unit(np.array(states), env.metadata) is None
    assert f"use_degrees to {str(use_degrees).lower()}" in other_unit(np.array(states), other)
    assert "use_degrees" in in_units(env.metadata, other)


def test_the_cameras_of_each_arm_say_their_colour_order_and_their_depth(monkeypatch):
    camera = MagicMock(height=24, width=32, use_rgb=True, use_depth=True)
    camera.read_latest.return_value = np.zeros((24, 32, 3), np.uint8)
    camera.read_latest_depth.return_value = np.full((24, 32, 1), 900, np.uint16)
    monkeypatch.setattr(
        "lerobot.robots.so_follower.so_follower.make_cameras_from_configs",
        lambda configs: dict.fromkeys(configs, camera),
    )
    left = {"port": "a", "cameras": {"wrist": CAMERA | {"color_mode": "bgr"}}}
    camera.is_connected = False
    camera.connect.side_effect = lambda: setattr(camera, "is_connected", True)
    env = LeRobotEnv(calibrated(_make, {"type": "bi_so_follower", **ARMS, "left_arm_config": left}))
    seen, _ = env.reset()
    assert env.metadata["color_order"] == "bgr" and seen in env.observation_space
    assert seen["observation.images.left_wrist_depth"].max() == 900


def test_the_rover_is_driven_through_its_sdk_and_stopped(monkeypatch):
    sdk = MagicMock()
    sdk.get().status_code = sdk.post().status_code = 200
    fields = "speed battery orientation latitude longitude gps_signal signal_level vibration lamp"
    sdk.get().json.return_value = dict.fromkeys(fields.split(), 1)
    monkeypatch.setattr(
        "lerobot.robots.earthrover_mini_plus.robot_earthrover_mini_plus.requests", sdk
    )
    env = LeRobotEnv({"type": "earthrover_mini_plus", "calibration_dir": "calibration"})
    assert env.reset()[0] in env.observation_space
    env.step(np.float32([0.5, -0.25]))
    env.safe_stop()
    sent = [call.kwargs["json"]["command"] for call in sdk.post.call_args_list[-2:]]
    assert [(c["linear"], c["angular"]) for c in sent] == [(0.5, -0.25), (0, 0)]


class KiwiHost:
    """What lekiwi_host.py sends and receives, on loopback."""

    def __init__(self):
        self._context, self._is_over, self.received = zmq.Context(), threading.Event(), []
        self._sockets = [self._context.socket(kind) for kind in (zmq.PULL, zmq.PUSH)]
        ports = [socket.bind_to_random_port("tcp://127.0.0.1") for socket in self._sockets]
        self.ports = dict(zip(("port_zmq_cmd", "port_zmq_observations"), ports, strict=True))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        commands, observations = self._sockets
        header = json.dumps({"_cams": ["front"], "arm_gripper.pos": 40.0}).encode()
        _, jpeg = cv2.imencode(".jpg", np.full((24, 32, 3), (200, 100, 0), np.uint8))
        while not self._is_over.wait(0.01):
            while commands.poll(0):
                self.received.append(commands.recv_json())
            if observations.poll(0, zmq.POLLOUT):
                observations.send_multipart([header, jpeg])

    def stop(self):
        self._is_over.set()
        self._thread.join()
        self._context.destroy(linger=0)


@pytest.fixture
def kiwi():
    host = KiwiHost()
    settings = {"remote_ip": "127.0.0.1", "cameras": {"front": CAMERA}, "calibration_dir": "none"}
    yield host, LeRobotEnv({"type": "lekiwi_client", **settings, **host.ports})
    host.stop()


def test_lekiwis_client_connects_drives_and_stops_its_wheels(kiwi):
    host, env = kiwi
    seen, info = env.reset()
    assert info["executed_action"] == [0, 0, 0, 0, 0, 40, 0, 0, 0]
    np.testing.assert_allclose(seen["observation.images.front"][0, 0], [200, 100, 0], atol=3)
    assert env.step(np.arange(9, dtype=np.float32))[-1]["executed_action"] == list(range(9))
    env.safe_stop()
    env.close()
    wait_until(lambda: host.received and host.received[-1]["theta.vel"] == 0)
    assert list(host.received[-1].values()) == [0, 1, 2, 3, 4, 5, 0, 0, 0]


def test_lekiwis_client_closes_after_its_host_has_gone(kiwi):
    host, env = kiwi
    env.reset()
    host.stop()
    for _ in range(5):
        env.step(np.zeros(9, np.float32))
    closing = threading.Thread(target=env.close, daemon=True)
    closing.start()
    wait_until(lambda: not env.robot.is_connected)
