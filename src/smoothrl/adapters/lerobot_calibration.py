"""The calibration of a LeRobot robot's servos, in terms that outlast a new homing."""

from typing import Any, Literal

from smoothrl.records.calibration import Joint

_UNITS: dict[str, Literal["degrees", "-100 to 100", "0 to 100"]] = {
    "DEGREES": "degrees",
    "RANGE_M100_100": "-100 to 100",
    "RANGE_0_100": "0 to 100",
}


def calibration_of(robot: Any) -> dict[str, Joint]:
    """By action name. It is empty but for Feetech and Dynamixel servos on this computer."""
    arms = {
        "": robot,
        "left_": getattr(robot, "left_arm", None),
        "right_": getattr(robot, "right_arm", None),
    }
    joints: dict[str, Joint] = {}
    for prefix, arm in arms.items():
        bus: Any = getattr(arm, "bus", None)
        if hasattr(bus, "model_resolution_table"):
            joints |= {f"{prefix}{motor}.pos": _joint(bus, motor) for motor in bus.calibration}
    return {name: joints[name] for name in robot.action_features if name in joints}


def _joint(bus: Any, name: str) -> Joint:
    motor = bus.motors[name]
    stored = bus.calibration[name]
    unit = _UNITS[motor.norm_mode.name]
    tick_deg = 360 / (bus.model_resolution_table[motor.model] - 1)
    # A Feetech servo subtracts its homing offset from the encoder, and a Dynamixel adds it.
    is_feetech = motor.model.startswith(("sts", "scs", "sm"))
    offset = stored.homing_offset if is_feetech else -stored.homing_offset
    middle = (stored.range_min + stored.range_max) / 2 + offset
    return Joint(
        unit=unit,
        middle_deg=middle * tick_deg,
        span_deg=(stored.range_max - stored.range_min) * tick_deg,
        tick_deg=tick_deg,
        is_reversed=bool(stored.drive_mode),
    )
