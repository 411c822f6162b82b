"""An action as messages: each command topic takes some of its dimensions."""

import time
from collections.abc import Sequence
from typing import Any

from smoothrl.adapters.ros.node import JOINT_STATE, Discovery, listed
from smoothrl.adapters.ros.settings import Command
from smoothrl.core.errors import Fault, InputError
from smoothrl.core.timing import SECOND_NS

_TRAJECTORY = "trajectory_msgs/JointTrajectory"
_NUMBER = "std_msgs/Float64"
_TWIST = "geometry_msgs/Twist"
_STAMPED_TWIST = "geometry_msgs/TwistStamped"
_ARRAYS = ("std_msgs/Float64MultiArray", "std_msgs/Float32MultiArray")
_KINDS = (_TRAJECTORY, JOINT_STATE, _TWIST, _STAMPED_TWIST, _NUMBER, *_ARRAYS)
_AXES = [f"{motion}.{axis}" for motion in ("linear", "angular") for axis in "xyz"]


class Output:
    """One command topic. `modes` has the `environment.action_mode` of each of its dimensions."""

    def __init__(
        self, discovery: Discovery, stated: Command, modes: Sequence[str], key: str
    ) -> None:
        self._stated = stated
        self.names = stated.joints or stated.axes
        self._kind = discovery.type_of("subscriber", stated.topic, key, _KINDS)
        if problem := _mismatch(self._kind, stated, set(modes)):
            raise InputError(f"{key}: {stated.topic} is a {self._kind}, {problem}")
        self._joint_field = "velocity" if "velocity" in modes else "position"
        self._simulated_ns: int | None = None
        node = discovery.node
        if self._kind in (_STAMPED_TWIST, JOINT_STATE) and "/clock" in node.names("publisher"):
            node.subscribe("/clock", "rosgraph_msgs/Clock", self._set_clock, 1)
        self._publisher = node.advertise(stated.topic, self._kind)
        discovery.connect(self._publisher, stated.topic, key)

    def require_subscriber(self) -> None:
        if not self._publisher.is_connected():
            raise Fault(f"nothing subscribes to {self._stated.topic} any more")

    def send(self, values: list[float], period_sec: float) -> None:
        self._publisher.publish(self._fields(values, period_sec))

    def _fields(self, values: list[float], period_sec: float) -> dict[str, Any]:
        if self._kind == _NUMBER:
            return {"data": values[0]}
        if self._kind in _ARRAYS:
            return {"data": values}
        if self._kind == _TRAJECTORY:  # with no stamp, it starts as it arrives
            duration_ns = round((self._stated.duration_sec or period_sec) * SECOND_NS)
            point = {"positions": values, "time_from_start": duration_ns}
            return {"joint_names": self.names, "points": [point]}
        stamp_ns = time.time_ns() if self._simulated_ns is None else self._simulated_ns
        header = {"stamp": stamp_ns, "frame_id": self._stated.frame_id}
        if self._kind == JOINT_STATE:
            return {"header": header, "name": self.names, self._joint_field: values}
        twist: dict[str, Any] = {"linear": {}, "angular": {}}
        for name, value in zip(self.names, values, strict=True):
            motion, axis = name.split(".")
            twist[motion][axis] = value
        return twist if self._kind == _TWIST else {"header": header, "twist": twist}

    def _set_clock(self, message: Any) -> None:
        now = message.clock
        is_ros1 = hasattr(now, "to_nsec")
        self._simulated_ns = now.to_nsec() if is_ros1 else now.sec * SECOND_NS + now.nanosec


def _mismatch(kind: str, stated: Command, modes: set[str]) -> str | None:
    if stated.frame_id and kind not in (_STAMPED_TWIST, JOINT_STATE):
        return "which takes no frame_id; leave it out"
    if stated.duration_sec and kind != _TRAJECTORY:
        return "which takes no duration_sec; leave it out"
    if kind in (_TWIST, _STAMPED_TWIST):
        if stated.joints or not set(stated.axes) <= set(_AXES):
            return f"and needs axes among {listed(_AXES)}"
        if modes != {"velocity"}:
            return "so environment.action_mode must be velocity for its axes"
    if kind in (_TRAJECTORY, JOINT_STATE) and not stated.joints:
        return "and needs joints in place of axes"
    if kind == _NUMBER and len(stated.joints or stated.axes) > 1:
        return "which takes one joint or axis"
    if stated.joints and "delta" in modes:
        return (
            "and a joint takes a position or a velocity; for a base that gives deltas, set "
            "model.actions.relative_to"
        )
    if kind == _TRAJECTORY and "velocity" in modes:
        return "so environment.action_mode must be position for its joints"
    if kind == JOINT_STATE and "velocity" in modes and len(modes) > 1:
        return "so its joints must all be positions, or all velocities, in environment.action_mode"
    return None
