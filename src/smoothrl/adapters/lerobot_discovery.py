"""What can be found out about a LeRobot device before it is connected."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from smoothrl.adapters.lerobot_devices import device_config, device_types
from smoothrl.core import imports
from smoothrl.core.errors import InputError

ARMS = ("left_arm_config", "right_arm_config")  # the sections of a device with two arms

_KINDS = {"robots": "RobotConfig", "teleoperators": "TeleoperatorConfig"}
_LEFT = "_left"  # ends the name of the calibration file of a pair's left arm
# By family, the type to use. A dataset has its robot class's name, which releases have changed.
_FAMILIES = {
    r"so(100|101)?(_follower)?": "so101_follower",
    r"bi_so(100|101)?_follower": "bi_so_follower",
    r"koch(_follower)?": "koch_follower",
    r"lekiwi(_client)?": "lekiwi_client",
    r"omx_follower": "omx_follower",
    r"openarm_follower": "openarm_follower",
    r"bi_openarm_follower": "bi_openarm_follower",
    r"rebot_b601_follower": "rebot_b601_follower",
    r"bi_rebot_b601_follower": "bi_rebot_b601_follower",
    r"hope_jr_arm": "hope_jr_arm",
    r"hope_jr_hand": "hope_jr_hand",
    r"reachy2": "reachy2",
    r"unitree_g1": "unitree_g1",
    r"aloha": "aloha",
}


def family_of(robot_type: object) -> str | None:
    """None for a type that is not LeRobot's own, whose name says nothing of its build."""
    for pattern, usual in _FAMILIES.items():
        if re.fullmatch(pattern, str(robot_type)):
            return usual
    return None


def leader_of(robot_type: str) -> str:
    """The teleoperator that is sold with this follower."""
    return robot_type.replace("b601", "102").replace("follower", "leader")


def known_types(package: str) -> dict[str, Any]:
    """The config classes of LeRobot's `robots` or `teleoperators`, by type."""
    return device_types(package, _KINDS[package], "a LeRobot robot")


def fields_of(config_class: Any) -> dict[str, Any]:
    """The type of each, by name."""
    return {field.name: field.type for field in dataclasses.fields(config_class)}


def unconnected(package: str, settings: Mapping[str, Any], key: str) -> Any:
    """The device, which has read its calibration file and opened nothing."""

    def make() -> Any:
        config = device_config(package, _KINDS[package], settings, key)
        module = imports.optional(f"lerobot.{package}", key, "lerobot")
        return getattr(module, f"make_{package.removesuffix('s')}_from_config")(config)

    return imports.call(make, {}, key, str(settings["type"]))


def calibrated_ids(device: Any) -> list[str]:
    """Those that lerobot-calibrate has stored for this kind of device."""
    if not hasattr(device, "left_arm"):
        return sorted(file.stem for file in device.calibration_dir.glob("*.json"))
    files = device.left_arm.calibration_dir.glob(f"*{_LEFT}.json")
    return sorted(file.stem.removesuffix(_LEFT) for file in files)


def fits_its_motors(device: Any) -> bool:
    """Whether the servos hold its calibration. Only the bus is opened, so no motor is released."""
    bus = getattr(getattr(device, "left_arm", device), "bus", None)
    if bus is None or not hasattr(bus, "model_resolution_table"):
        return True  # it keeps none in its motors
    try:
        bus.connect()
        return bool(bus.is_calibrated)
    except (OSError, RuntimeError) as error:
        raise InputError(" ".join(str(error).split())) from error
    finally:
        if bus.is_connected:
            bus.disconnect(disable_torque=False)


def camera_devices() -> list[int | str]:
    """The webcams of this computer, as `lerobot-find-cameras opencv` lists them."""
    from lerobot.cameras.opencv import OpenCVCamera

    return [found["id"] for found in OpenCVCamera.find_cameras()]


def picture_from(device: int | str, height: int, width: int) -> Any | None:
    """(height, width, 3) in RGB, or None if the webcam gives no picture of that size."""
    from lerobot.cameras.opencv import OpenCVCamera, OpenCVCameraConfig

    camera = OpenCVCamera(OpenCVCameraConfig(index_or_path=device, height=height, width=width))
    try:
        camera.connect()
        return camera.read_latest()
    except (OSError, RuntimeError):
        return None
    finally:
        if camera.is_connected:
            camera.disconnect()
