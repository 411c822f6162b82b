"""An action as messages: each command topic takes some of its dimensions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from smoothrl.adapters.ros.controllers import Controller
from smoothrl.adapters.ros.node import JOINT_STATE, Discovery, listed, nanoseconds
from smoothrl.adapters.ros.settings import Command
from smoothrl.core.errors import Fault, InputError
from smoothrl.core.timing import SECOND_NS

_TRAJECTORY = "trajectory_msgs/JointTrajectory"
_NUMBER = "std_msgs/Float64"
_TWIST = "geometry_msgs/Twist"
_STAMPED_TWIST = "geometry_msgs/TwistStamped"
_STAMPED = (_STAMPED_TWIST, JOINT_STATE)
_ARRAYS = ("std_msgs/Float64MultiArray", "std_msgs/Float32MultiArray")
_KINDS = (_TRAJECTORY, JOINT_STATE, _TWIST, _STAMPED_TWIST, _NUMBER, *_ARRAYS)
_SPARE_STOPS = 2  # since no later command makes up for a stop that is lost
_AXES = [f"{motion}.{axis}" for motion in ("linear", "angular") for axis in "xyz"]


@dataclass(frozen=True)
class _Ramp:
    """The positions that a trajectory controller was last told to pass through."""

    start: list[float]
    end: list[float]
    began_at: float
    duration_sec: float

    def now(self) -> list[float]:
        share = min(1.0, (time.monotonic() - self.began_at) / self.duration_sec)
        return [a + share * (b - a) for a, b in zip(self.start, self.end, strict=True)]


class Output:
    """One command topic.

    `modes` has the `environment.action_mode` of each of its dimensions, and `is_held` says which of
    them a stop repeats. `robot_ns` tells the robot's time.
    """

    def __init__(
        self,
        discovery: Discovery,
        stated: Command,
        modes: Sequence[str],
        is_held: Sequence[bool],
        robot_ns: Callable[[], int],
        key: str,
    ) -> None:
        self._stated = stated
        self.topic = stated.target
        self.names = stated.joints or stated.axes
        self.kind = discovery.type_of("subscriber", self.topic, key, _KINDS)
        if problem := _mismatch(self.kind, stated, set(modes)):
            raise InputError(f"{key}: {self.topic} is a {self.kind}, {problem}")
        node = discovery.node
        self.controller = Controller(node, self.topic)
        if problem := self.controller.mismatch(stated.joints, is_held):
            raise InputError(f"{key}: {problem}")
        self._joint_field = "velocity" if "velocity" in modes else "position"
        self._ramp: _Ramp | None = None
        self._robot_ns = robot_ns
        self._simulated_ns: int | None = None
        if self.kind in _STAMPED and "/clock" in node.names("publisher"):
            node.subscribe("/clock", "rosgraph_msgs/Clock", self._set_clock, 1)
        self._publisher = node.advertise(self.topic, self.kind)
        discovery.connect(self._publisher, self.topic, key)

    def require_ready(self) -> None:
        if not self._publisher.is_connected():
            raise Fault(f"nothing subscribes to {self.topic} any more")

    def send(self, values: list[float], period_sec: float) -> None:
        fields = self.unstamped(values, period_sec)
        if self.kind in _STAMPED:
            fields["header"]["stamp"] = self._stamp_ns()
        if self.kind == _TRAJECTORY and self.controller.needs_start_point:
            fields["points"] = self._start_points(values, period_sec) + fields["points"]
        self._publisher.publish(fields)

    def stop(self, values: list[float], period_sec: float) -> None:
        self.send(values, period_sec)
        if not self._publisher.is_reliable():  # as the controllers are not, under Fast DDS
            for _ in range(_SPARE_STOPS):
                self.send(values, period_sec)

    def forget(self) -> None:
        """The robot may not be where it was told to be, so a trajectory starts from where it is."""
        self._ramp = None

    def unstamped(self, values: list[float], period_sec: float) -> dict[str, Any]:
        """The message, which a controller takes to start as it arrives."""
        if self.kind == _NUMBER:
            return {"data": values[0]}
        if self.kind in _ARRAYS:
            return {"data": values}
        if self.kind == _TRAJECTORY:
            duration_ns = round((self._stated.duration_sec or period_sec) * SECOND_NS)
            point = {"positions": values, "time_from_start": duration_ns}
            return {"joint_names": self.names, "points": [point]}
        header = {"frame_id": self._stated.frame_id}
        if self.kind == JOINT_STATE:
            return {"header": header, "name": self.names, self._joint_field: values}
        twist: dict[str, Any] = {"linear": {}, "angular": {}}
        for name, value in zip(self.names, values, strict=True):
            motion, axis = name.split(".")
            twist[motion][axis] = value
        return twist if self.kind == _TWIST else {"header": header, "twist": twist}

    def _start_points(self, values: list[float], period_sec: float) -> list[dict[str, Any]]:
        """Where the last trajectory has got to, which is ahead of an arm that lags or sags."""
        earlier = self._ramp
        start = earlier.now() if earlier else values
        duration_sec = self._stated.duration_sec or period_sec
        self._ramp = _Ramp(start, values, time.monotonic(), duration_sec)
        return [{"positions": start, "time_from_start": 0}] if earlier else []

    def _stamp_ns(self) -> int:
        """ros2_control's timeouts put their own time in place of 0. MoveIt Servo's does not."""
        if self.controller.timeout_sec is not None:
            return 0
        return self._robot_ns() if self._simulated_ns is None else self._simulated_ns

    def _set_clock(self, message: Any) -> None:
        self._simulated_ns = nanoseconds(message.clock)


def _mismatch(kind: str, stated: Command, modes: set[str]) -> str | None:
    if stated.frame_id and kind not in _STAMPED:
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
