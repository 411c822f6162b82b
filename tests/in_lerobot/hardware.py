"""Stand-ins below LeRobot's robots and teleoperators: servos, CAN motors and vendors' clients."""

import json
from collections import defaultdict, deque
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import can
import numpy as np
from lerobot.motors.motors_bus import SerialMotorsBus

from smoothrl.adapters.teleoperators import RobotInfo
from smoothrl.records.actions import ActionSpace

CALIBRATION = {"drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": 1000}


class Hardware:
    """Every bus and client that LeRobot's devices open."""

    def __init__(self, patch):
        self.servos, self._reachy, self._can = Servos(patch), reachy(), []
        self._angle, rebot_leader = SimpleNamespace(angle_deg=0.0), MagicMock()
        rebot_leader().sync_monitor = lambda ids: dict.fromkeys(ids, self._angle)
        patch.setattr("can.interface.Bus", self._open_can)
        follower = import_module("lerobot.robots.rebot_b601_follower.rebot_b601_follower")
        patch.setattr(follower, "MotorBridgeController", motor_bridge())
        leader = import_module("lerobot.teleoperators.rebot_102_leader.rebot_102_leader")
        patch.setattr(leader, "FashionStarServo", rebot_leader)
        for module in (
            "lerobot.robots.reachy2.robot_reachy2",
            "lerobot.teleoperators.reachy2_teleoperator.reachy2_teleoperator",
        ):
            patch.setattr(f"{module}.ReachySDK", lambda _: self._reachy)
            patch.setattr(f"{module}.require_package", MagicMock())

    def move_everything(self):
        self.servos.move(600)
        self._angle.angle_deg = 10.0
        for joint in self._reachy.joints.values():
            joint.goal_position = 10.0
        for bus in self._can:
            bus.positions |= dict.fromkeys(bus.positions, b"\x82\x00")

    def _open_can(self, **_):
        self._can.append(CanMotors())
        return self._can[-1]


class Servos:
    """The registers of every Feetech and Dynamixel servo. A servo is at its goal at once."""

    def __init__(self, patch):
        self.buses, self._registers = {}, defaultdict(int)
        patch.setattr("serial.Serial", MagicMock())
        methods = {
            "ping": self._ping,
            "_read": lambda bus, at, _, id_, **__: (self._read(bus, at, id_), 0, 0),
            "_write": lambda bus, at, _, id_, value, **__: (self._write(bus, at, {id_: value}), 0),
            "_sync_read": lambda bus, at, _, ids, **__: (
                {id_: self._read(bus, at, id_) for id_ in ids},
                0,
            ),
            "_sync_write": lambda bus, at, _, values, **__: self._write(bus, at, values),
        }
        for name, method in methods.items():
            patch.setattr(SerialMotorsBus, name, lambda *a, method=method, **k: method(*a, **k))

    def all(self, name):
        """That register of every servo."""
        return [
            self._read(bus, _at(bus, i, name), i) for bus in self.buses.values() for i in bus.ids
        ]

    def move(self, position):
        for bus in self.buses.values():
            for id_ in bus.ids:
                self._write(bus, _at(bus, id_, "Goal_Position"), {id_: position})

    def _ping(self, bus, id_):
        return bus.model_number_table[bus._id_to_model(id_)]

    def _read(self, bus, address, id_):
        self._switch_on(bus)
        if address == _at(bus, id_, "Present_Position"):
            address = _at(bus, id_, "Goal_Position")
        return self._registers[bus.port, id_, address]

    def _write(self, bus, address, values):
        self._switch_on(bus)
        self._registers |= {(bus.port, id_, address): value for id_, value in values.items()}
        return 0

    def _switch_on(self, bus):
        if bus.port not in self.buses:
            self.buses[bus.port] = bus
            for id_ in bus.ids:
                self._write(bus, _at(bus, id_, "Goal_Position"), {id_: 500})
                self._write(bus, _at(bus, id_, "Max_Position_Limit"), {id_: 1000})


def _at(bus, id_, name):
    return bus.model_ctrl_table[bus._id_to_model(id_)][name][0]


class CanMotors:
    """A CAN bus of Damiao motors, each of which answers on its own id plus 16."""

    def __init__(self):
        self._replies, self.positions = deque(), defaultdict(lambda: b"\x80\x00")

    def send(self, message):
        id_, data = message.arbitration_id, bytes(message.data)
        if id_ == 0x7FF:  # a request for the state
            id_ = data[0]
        elif data[:7] != b"\xff" * 7:  # which would switch it on or off
            self.positions[id_] = data[:2]
        state = b"\x00" + self.positions[id_] + b"\x80\x08\x00\x00\x00"
        self._replies.append(can.Message(arbitration_id=id_ + 16, data=state))

    def recv(self, timeout):
        return self._replies.popleft() if self._replies else None

    def shutdown(self):
        pass


def motor_bridge():
    """In place of the reBot follower's client."""

    def add_motor(*_):
        motor, state = MagicMock(), SimpleNamespace(pos=0.0)
        motor.get_state.return_value = state
        for send in (motor.send_mit, motor.send_pos_vel, motor.send_force_pos):
            send.side_effect = lambda position, *_: setattr(state, "pos", position)
        return motor

    controller = MagicMock()
    for bus in (controller.return_value, controller.from_dm_serial.return_value):
        bus.add_damiao_motor = add_motor
    return controller


class ReachyJoint:
    goal_position = 0.0
    present_position = property(lambda self: self.goal_position)


def reachy():
    """In place of Reachy 2's client."""
    speeds = dict.fromkeys(["vx", "vy", "vtheta"], 0.0)
    client = MagicMock(joints=defaultdict(ReachyJoint))
    client.mobile_base.odometry = client.mobile_base.last_cmd_vel = speeds
    client.mobile_base.set_goal_speed = lambda *new: speeds.update(zip(speeds, new, strict=True))
    return client


def calibrated(make, settings):
    """The settings, with the files that lerobot-calibrate would have written for that device."""
    settings = {**settings, "id": "mine", "calibration_dir": "calibration"}
    device = make(settings)
    for arm in [getattr(device, side, device) for side in ("left_arm", "right_arm")]:
        motors = getattr(getattr(arm, "bus", None), "motors", None)
        ids = {name: motor.id for name, motor in motors.items()} if motors else {}
        ids = ids or dict.fromkeys(getattr(arm, "motor_names", ()), 0)
        stored = {name: CALIBRATION | {"id": id_} for name, id_ in ids.items()}
        Path(getattr(arm, "calibration_fpath", "unused")).write_text(json.dumps(stored))
    return settings


def robot_info(size, is_delta=False, is_absolute=True, names=()):
    speed, held = np.full(size, 0.25, np.float32), np.full(size, 7, np.float32)
    is_delta = np.full(size, is_delta)
    high = np.full(size, 180, np.float32)
    space = ActionSpace(-high, high, np.where(is_delta, "delta", "position").tolist())
    return RobotInfo(is_absolute, is_delta, speed, 100, names, deque(), held, space)
