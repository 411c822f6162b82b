"""What ros2_control says of the controller behind a command: its state and its parameters."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from smoothrl.adapters.ros.node import Node, Requests, wait_until
from smoothrl.core.errors import Fault
from smoothrl.records.check_report import Finding, Verdict

_ANSWER_SEC = 1.0  # for one query
_QUERIES = 3  # since Fast DDS drops a reply that it sends before it has found our reader
_TIMEOUTS = ("cmd_vel_timeout", "reference_timeout")  # as the controllers of mobile bases name it
_FROM_DESIRED = ("interpolate_from_desired_state", "open_loop_control")  # the second is Humble's
_SPEED_SCALING = ("speed_scaling.state_interface", "speed_scaling_interface_name")  # and UR's name
_WANTED = (
    "joint",
    "joints",
    "interface_name",
    "allow_partial_joints_goal",
    "max_effort",
    *_TIMEOUTS,
    *_FROM_DESIRED,
    *_SPEED_SCALING,
)
# The field of a ParameterValue that holds it, by its type.
_VALUE_FIELDS = {
    1: "bool_value",
    2: "integer_value",
    3: "double_value",
    4: "string_value",
    9: "string_array_value",
}


class Controller:
    """The node in whose namespace a topic or an action lies. Of any other node, nothing is known.

    A controller has no lifecycle services, so its state comes from its manager.
    """

    def __init__(self, node: Node, target: str) -> None:
        self._target = target
        self.name, _, self._input = target.rpartition("/")
        servers = node.names("server") if node.version == 2 and self.name else ()
        manager = re.escape(self.name.rpartition("/")[0]) + r"/\w+/list_controllers"
        self._managers = [
            node.requests(service, "controller_manager_msgs/ListControllers")
            for service in servers
            if re.fullmatch(manager, service)
        ]
        self.parameters: dict[str, Any] = {}
        if f"{self.name}/list_parameters" in servers:
            self.parameters = _parameters(node, self.name)

    @property
    def timeout_sec(self) -> float | None:
        """After which it brakes by itself, if it has such a parameter. 0 is never."""
        return next((self.parameters[n] for n in _TIMEOUTS if n in self.parameters), None)

    @property
    def needs_start_point(self) -> bool:
        """Whether each trajectory must say where it starts. That would override speed scaling."""
        return self._starts_from_measured() and not self._is_scaled()

    def kind(self) -> str:
        """Its plugin, such as effort_controllers/GripperActionController."""
        entry = self._entry()
        return str(entry.type) if entry else ""

    def mismatch(self, joints: Sequence[str], is_held: Sequence[bool]) -> str | None:
        """Why it would drop or misread these dimensions. Axes have no `joints`."""
        if self._input == "commands":
            return self._array_mismatch(joints, is_held)
        if self._input == "joint_trajectory":
            return self._trajectory_mismatch(joints)
        own = self.parameters.get("joint")
        if self._input == "gripper_cmd" and own and joints and [own] != joints:
            return f"{self.name} moves '{own}'; name that joint"
        return None

    def require_active(self) -> None:
        if idleness := self._idleness(self._entry()):
            raise Fault(idleness)

    def findings(self, has_velocities: bool) -> list[Finding]:
        entry = self._entry()
        if idleness := self._idleness(entry):
            findings = [_finding("problem", idleness)]
        elif entry:
            findings = [_finding("ok", f"{self.name} is an active {entry.type}")]
        else:
            text = f"no controller manager reports on what takes {self._target}"
            findings = [_finding("unknown", text)]
        if self._starts_from_measured() and self._is_scaled():
            flag = next(name for name in _FROM_DESIRED if name in self.parameters)
            text = (
                f"{self.name} starts each command from the measured position, which makes a "
                f"sawtooth; set its {flag} to true"
            )
            findings.append(_finding("problem", text))
        if has_velocities and self.timeout_sec:
            text = f"{self.name} brakes after {self.timeout_sec:g} s without a command"
            findings.append(_finding("ok", text))
        elif has_velocities:
            text = (
                f"{self._target} has no timeout that is known; a killed run is stopped, but a lost "
                "network needs a watchdog on the robot"
            )
            findings.append(_finding("unknown", text))
        return findings

    def _starts_from_measured(self) -> bool:
        flags = [self.parameters[name] for name in _FROM_DESIRED if name in self.parameters]
        return bool(flags) and not any(flags)

    def _is_scaled(self) -> bool:
        return any(self.parameters.get(name) for name in _SPEED_SCALING)

    def _array_mismatch(self, joints: Sequence[str], is_held: Sequence[bool]) -> str | None:
        own = self.parameters.get("joints")
        # In a chain, each is named CONTROLLER/JOINT.
        is_same = all(f"/{a}".endswith(f"/{b}") for a, b in zip(own or (), joints, strict=False))
        if own and not (is_same and len(own) == len(is_held)):
            return f"{self.name} takes the joints [{', '.join(own)}]; list them in that order"
        interface = self.parameters.get("interface_name")
        if interface == "velocity" and any(is_held):
            return f"{self.name} takes velocities; say so in environment.action_mode"
        if interface == "position" and not all(is_held):
            return f"{self.name} takes positions; say so in environment.action_mode"
        return None

    def _trajectory_mismatch(self, joints: Sequence[str]) -> str | None:
        own = self.parameters.get("joints")
        if not own:
            return None
        if unknown := [joint for joint in joints if joint not in own]:
            return f"{self.name} has no joint '{unknown[0]}', only {', '.join(own)}"
        missing = [joint for joint in own if joint not in joints]
        if missing and not self.parameters.get("allow_partial_joints_goal"):
            return (
                f"{self.name} drops a trajectory that lacks {', '.join(missing)}; command every "
                "joint, or set its allow_partial_joints_goal to true"
            )
        return None

    def _entry(self) -> Any:
        """Its ControllerState, as of now."""
        for manager in self._managers:
            response = _answer(manager, {})
            if not response:
                continue
            for entry in response.controller:
                if entry.name == self.name.rpartition("/")[2]:
                    return entry
        return None

    def _idleness(self, entry: Any) -> str | None:
        if entry and entry.state != "active":
            return (
                f"{self.name} is {entry.state}, and would drop every command; start the robot's "
                f"program, or run 'ros2 control switch_controllers --activate {entry.name}'"
            )
        if entry and entry.is_chained:
            return (
                f"{self.name} is chained, and would drop every command; command the controller "
                "that is before it"
            )
        return None


def _parameters(node: Node, name: str) -> dict[str, Any]:
    """A node answers with no values at all if one name is undeclared, so the names come first."""
    lister = node.requests(f"{name}/list_parameters", "rcl_interfaces/ListParameters")
    getter = node.requests(f"{name}/get_parameters", "rcl_interfaces/GetParameters")
    declared = _answer(lister, {})
    names = [own for own in _WANTED if declared and own in declared.result.names]
    response = _answer(getter, {"names": names}) if names else None
    if not response or len(response.values) != len(names):
        return {}
    return {
        own: getattr(value, _VALUE_FIELDS[value.type])
        for own, value in zip(names, response.values, strict=True)
        if value.type in _VALUE_FIELDS
    }


def _answer(service: Requests, fields: Mapping[str, Any]) -> Any:
    """None if there is none that can be read."""
    for _ in range(_QUERIES):
        if wait_until(service.is_connected, _ANSWER_SEC):
            with contextlib.suppress(Fault):
                return service.query(fields, _ANSWER_SEC)
    return None


def _finding(verdict: Verdict, text: str) -> Finding:
    return Finding(topic="controller", verdict=verdict, text=text)
