"""The settings of the robot and of its leader arm: their types, ports, calibrations and units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from smoothrl.adapters import lerobot_discovery as discovery
from smoothrl.adapters.lerobot_calibration import calibration_of
from smoothrl.core.errors import InputError
from smoothrl.records.calibration import other_unit
from smoothrl.workflows.init.choices import Choices
from smoothrl.workflows.init.sources import STATE, Recorded

_ADDRESSES = ("remote_ip", "ip_address", "robot_ip", "sdk_url", "port")  # an earlier one goes first


@dataclass(frozen=True)
class Device:
    """One of LeRobot's devices, in a config that is being put together."""

    choices: Choices
    package: str  # of LeRobot
    key: str  # of its section
    port_flag: str
    id_flag: str

    @classmethod
    def robot(cls, choices: Choices) -> "Device":
        return cls(choices, "robots", "environment.kwargs.robot", "--port", "--robot-id")

    @classmethod
    def leader(cls, choices: Choices) -> "Device":
        key = "intervention.kwargs.teleop"
        return cls(choices, "teleoperators", key, "--leader-port", "--leader-id")

    @property
    def type(self) -> str:
        return str(self.choices.get(f"{self.key}.type"))

    @property
    def fields(self) -> dict[str, Any]:
        return discovery.fields_of(discovery.known_types(self.package)[self.type])

    @property
    def arms(self) -> dict[str, dict[str, Any]]:
        """By the key of each arm's section, the fields that it has."""
        fields = self.fields
        if discovery.ARMS[0] not in fields:
            return {self.key: fields}
        return {f"{self.key}.{arm}": discovery.fields_of(fields[arm]) for arm in discovery.ARMS}

    def unconnected(self, **changes: Any) -> Any:
        return discovery.unconnected(self.package, self.choices.get(self.key) | changes, self.key)


def choose_robot(
    robot: Device, recorded: Recorded, ports: Sequence[str], kind: str | None, id_: str | None
) -> None:
    _choose_type(robot, recorded.robot_type, kind)
    _choose_ports(robot, ports)
    _choose_id(robot, id_)
    _choose_unit(robot, recorded)


def choose_leader(leader: Device, robot: Device, ports: Sequence[str], id_: str | None) -> None:
    choices = leader.choices
    choices.set("intervention.source", "lerobot", "--leader-port")
    choices.set(f"{leader.key}.type", discovery.leader_of(robot.type), "the robot's usual leader")
    known = discovery.known_types(leader.package)
    if leader.type not in known:
        raise InputError(
            f"LeRobot has no {leader.type} to lead the {robot.type}; add {leader.key}.type=TYPE, "
            f"with one of {', '.join(sorted(known))}"
        )
    _choose_ports(leader, ports)
    _choose_id(leader, id_)
    use_degrees = choices.get(f"{next(iter(robot.arms))}.use_degrees")
    if use_degrees is not None:
        _set_use_degrees(leader, use_degrees, "as the robot's")


def _choose_type(robot: Device, in_dataset: str | None, given: str | None) -> None:
    known = discovery.known_types(robot.package)
    key = f"{robot.key}.type"
    if given:
        robot.choices.set(key, given, "--robot-type")
    else:
        usual = in_dataset if in_dataset in known else discovery.family_of(in_dataset)
        robot.choices.set(key, usual, f"the dataset's robot_type is {in_dataset}")
    if robot.type in known:
        return
    if given or robot.choices.is_stated(key):
        cause = f"LeRobot has no robot '{robot.type}'"
    elif in_dataset:
        cause = f"the dataset is of the robot '{in_dataset}', which LeRobot does not have"
    else:
        cause = "the dataset does not say what robot it is of"
    raise InputError(f"{cause}; give --robot-type, with one of {', '.join(sorted(known))}")


def _choose_ports(device: Device, ports: Sequence[str]) -> None:
    keys = []
    for section, fields in device.arms.items():
        if address := next((name for name in _ADDRESSES if name in fields), None):
            keys.append(f"{section}.{address}")
    if not ports and all(map(device.choices.is_stated, keys)):
        return
    if len(ports) != len(keys):
        flag = device.port_flag
        needs = [
            f"has no port; leave out {flag}",
            f"has one port; give {flag} once, as lerobot-find-port names it",
            f"has two arms; give {flag} for the left one, and again for the right",
        ]
        raise InputError(f"the {device.type} {needs[len(keys)]}")
    for key, port in zip(keys, ports, strict=True):
        device.choices.set(key, port, device.port_flag)


def _choose_id(device: Device, given: str | None) -> None:
    """A servo holds its own calibration, which tells which of the stored ones is this arm's."""
    key = f"{device.key}.id"
    if given:
        device.choices.set(key, given, device.id_flag)
    if device.choices.get(key):
        return
    stored = discovery.calibrated_ids(device.unconnected())
    fitting = [id_ for id_ in stored if discovery.fits_its_motors(device.unconnected(id=id_))]
    if len(fitting) > 1:
        raise InputError(
            f"the {device.type} could be any of the calibrated {', '.join(fitting)}; name it with "
            f"{device.id_flag}"
        )
    if fitting:
        device.choices.set(key, fitting[0], "the only stored calibration that fits this arm")
    elif stored:
        raise InputError(
            f"the motors of the {device.type} hold none of the stored calibrations "
            f"({', '.join(stored)}); check {device.port_flag}, or run lerobot-calibrate"
        )


def _choose_unit(robot: Device, recorded: Recorded) -> None:
    """LeRobot has changed its default, and a dataset does not store which it was recorded with."""
    if not all("use_degrees" in fields for fields in robot.arms.values()):
        return
    joints = calibration_of(robot.unconnected())
    if not joints:
        return
    names = recorded.dataset.features[STATE].names or list(joints)
    is_in_degrees = any(joint["unit"] == "degrees" for joint in joints.values())
    if other_unit(recorded.states, {"calibration": joints, "state_names": names}):
        is_in_degrees = not is_in_degrees
        source = "the steps between the dataset's readings show"
    else:
        source = "LeRobot's default, which nothing in the dataset contradicts, has"
    unit = "degrees" if is_in_degrees else "-100 to 100"
    _set_use_degrees(robot, is_in_degrees, f"{source} joints in the unit '{unit}'")


def _set_use_degrees(device: Device, value: bool, source: str) -> None:
    for section, fields in device.arms.items():
        if "use_degrees" in fields:
            device.choices.set(f"{section}.use_degrees", value, source)
