"""One dimension of the action as goals for a gripper's action server."""

import math
import time
import uuid
from collections.abc import Sequence
from typing import Any

from smoothrl.adapters.ros.controllers import Controller
from smoothrl.adapters.ros.node import Discovery, listed, wait_until
from smoothrl.adapters.ros.settings import Command
from smoothrl.core.errors import Fault, InputError

_SEND_GOAL = "/_action/send_goal"  # after an action's name, the service that takes its goals
_PLAIN = "control_msgs/GripperCommand"
_PARALLEL = "control_msgs/ParallelGripperCommand"
_GOAL_SEC = 0.1  # between goals, since a server lists all of its recent ones at each change


class Gripper:
    """Sends a goal when the target changes, and never waits for it.

    Each goal replaces the one before. A goal that stalls on an object leaves the gripper pressing,
    so results are not asked for, and a stop cancels nothing.
    """

    def __init__(
        self, discovery: Discovery, stated: Command, is_held: Sequence[bool], key: str
    ) -> None:
        self._action = stated.target
        self._joints = stated.joints
        if not all(is_held):
            raise InputError(
                f"{key}: {self._action} takes a position, so environment.action_mode must be "
                "position or binary for it"
            )
        self._kind = _kind_of(discovery, self._action, key)
        self.controller = Controller(discovery.node, self._action)
        if mismatch := self.controller.mismatch(stated.joints, is_held):
            raise InputError(f"{key}: {mismatch}")
        self._max_effort = stated.max_effort or self.controller.parameters.get("max_effort")
        if not self._max_effort and self.controller.kind().startswith("effort_controllers/"):
            raise InputError(
                f"{key} needs a max_effort, since {self.controller.name} has none of its own, and "
                "would not move"
            )
        self._goals = discovery.node.requests(self._action + _SEND_GOAL, f"{self._kind}_SendGoal")
        discovery.connect(self._goals, self._action, key)
        self._target: float | None = None
        self._sent_at = -math.inf

    def require_ready(self) -> None:
        if not self._goals.is_connected():
            raise Fault(f"the action server {self._action} has gone")
        responses = self._goals.responses()
        if self._target is not None and not all(response.accepted for response in responses):
            raise Fault(f"{self._action} rejected a goal; the controller's log says why")

    def send(self, values: list[float], period_sec: float) -> None:
        if time.monotonic() - self._sent_at >= _GOAL_SEC:
            self.stop(values, period_sec)

    def stop(self, values: list[float], period_sec: float) -> None:
        (position,) = values
        if position != self._target:
            self._target = position
            self._sent_at = time.monotonic()
            goal = {"command": self._command(position)}
            self._goals.send({"goal_id": {"uuid": uuid.uuid4().bytes}, "goal": goal})

    def forget(self) -> None:
        """Someone else may move the gripper, so the next target is sent even if it is the same."""
        self._target = None
        self._sent_at = -math.inf

    def _command(self, position: float) -> dict[str, Any]:
        if self._kind == _PLAIN:
            return {"position": position, "max_effort": self._max_effort}
        effort = [self._max_effort] if self._max_effort else []
        return {"name": self._joints, "position": [position], "effort": effort}


def _kind_of(discovery: Discovery, action: str, key: str) -> str:
    node = discovery.node

    def actions() -> list[str]:
        servers = node.names("server")
        return [name.removesuffix(_SEND_GOAL) for name in servers if name.endswith(_SEND_GOAL)]

    if not wait_until(lambda: action in actions(), discovery.timeout_sec, poll_sec=0.05):
        raise InputError(
            f"{key}: {action} has no action server after {discovery.timeout_sec:g} s {node.where}; "
            f"the actions are {listed(actions())}"
        )
    kind = discovery.type_of("server", action + _SEND_GOAL, key).removesuffix("_SendGoal")
    if kind not in (_PLAIN, _PARALLEL):
        raise InputError(f"{key}: {action} is a {kind}, and must be a {_PLAIN} or a {_PARALLEL}")
    return kind
