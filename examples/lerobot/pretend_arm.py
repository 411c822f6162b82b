"""A LeRobot robot with no hardware behind it: three joints and a camera."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lerobot.robots import Robot, RobotConfig

JOINTS = ("pan.pos", "lift.pos", "grip.pos")


@RobotConfig.register_subclass("pretend_arm")
@dataclass
class PretendArmConfig(RobotConfig):
    max_relative_target: float = 5.0
    disable_torque_on_disconnect: bool = True


class PretendArm(Robot):
    config_class = PretendArmConfig
    name = "pretend_arm"
    action_features = dict.fromkeys(JOINTS, float)
    observation_features = action_features | {"front": (96, 96, 3)}
    is_calibrated = True
    is_connected = False

    def __init__(self, config: PretendArmConfig) -> None:
        super().__init__(config)
        self.config, self.pose = config, np.zeros(3)

    def connect(self, calibrate: bool = True) -> None:
        self.is_connected = True

    def disconnect(self) -> None:
        self.is_connected = False

    def calibrate(self) -> None:
        pass

    def configure(self) -> None:
        pass

    def get_observation(self) -> dict[str, Any]:
        image = np.random.randint(3, size=(96, 96, 3), dtype=np.uint8)  # as a real sensor has noise
        row, column = np.clip(44 + self.pose[:2], 0, 88).astype(int)
        image[row : row + 8, column : column + 8] = 255
        return dict(zip(JOINTS, self.pose, strict=True)) | {"front": image}

    def send_action(self, action: dict[str, float]) -> dict[str, float]:
        limit = self.config.max_relative_target
        self.pose += np.clip([action[joint] for joint in JOINTS] - self.pose, -limit, limit)
        return dict(zip(JOINTS, self.pose, strict=True))


def go_home(robot: PretendArm) -> None:
    robot.pose[:] = 0


def is_lifted(observation: dict[str, Any]) -> bool:
    return bool(observation["observation.state"][1] > 10)
