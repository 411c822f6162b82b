"""A ROS robot as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from smoothrl.adapters.ros import task
from smoothrl.adapters.ros.commands import Output
from smoothrl.adapters.ros.deadman import Deadman
from smoothrl.adapters.ros.gripper import Gripper
from smoothrl.adapters.ros.node import Discovery, distinct, listed
from smoothrl.adapters.ros.observations import Observer
from smoothrl.adapters.ros.settings import KEY, Command, Reset, Settings, Success, parse
from smoothrl.adapters.ros.versions import open_node
from smoothrl.config.schema.fields import per_dimension
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import is_named_as_speed
from smoothrl.records.check_report import Finding

_SILENT_PERIODS = 3  # without a command, which no run that is alive has in an episode


class RosEnv(gymnasium.Env[Observation, Array]):
    """Before its first `reset`, it publishes nothing, and only asks the controllers questions."""

    period_sec: float  # between two commands, which `make_driver` sets

    def __init__(self, settings: Mapping[str, Any], action_mode: Sequence[str]) -> None:
        stated = parse(Settings, settings, KEY)
        sources = stated.sources()
        commands = stated.outputs()
        reset = None
        if stated.reset is not None:
            reset = parse(Reset, stated.reset, f"{KEY}.reset")
        success = None
        if stated.success is not None:
            success = parse(Success, stated.success, f"{KEY}.success")
        names = distinct(
            [(c.target, name) for c in commands.values() for name in c.joints or c.axes]
        )
        modes = per_dimension(action_mode, len(names), "environment.action_mode").tolist()
        self._is_held = [
            mode not in ("delta", "velocity") and not is_named_as_speed(name)
            for name, mode in zip(names, modes, strict=True)
        ]
        self._standing: list[float] | None = None  # the last command, until a reset moves the robot
        self._is_stopped = False  # since that command
        self._is_in_episode = False  # commands that take the robot home are not judged
        self._stale_sec = stated.stale_sec
        with ExitStack() as cleanup:
            node = open_node(stated.version)
            cleanup.callback(node.close)
            discovery = Discovery(node, stated.connect_timeout_sec)
            self._observer = Observer(discovery, sources, stated.stale_sec)
            self._connect(discovery, commands, modes)
            kinds = {output.topic: output.kind for output, _ in self._driving}
            self._deadman = Deadman(stated.version, kinds, stated.connect_timeout_sec)
            cleanup.callback(self._deadman.close)
            self._resetter = task.Resetter(discovery, reset) if reset else None
            self._judge = task.judge(discovery, success) if success else None
            state = self._observer.names("state") or self._observer.names("observation.state")
            self.metadata = _declared({"action_names": names, "state_names": state}, stated.rename)
            self._cleanup = cleanup.pop_all()
        self.action_space = Box(-np.inf, np.inf, (len(names),), np.float32)
        self.observation_space = Dict({k: _space(v) for k, v in self._observer.observe().items()})

    def _connect(
        self, discovery: Discovery, commands: Mapping[str, Command], modes: list[str]
    ) -> None:
        self._outputs: list[tuple[Output | Gripper, slice]] = []
        self._driving: list[tuple[Output, slice]] = []  # those that go on moving by themselves
        self._positions = {}  # of the dimensions that are joints
        start = 0
        for key, command in commands.items():
            own = slice(start, start + len(command.joints or command.axes))
            start = own.stop
            is_held = self._is_held[own]
            if command.action:
                self._outputs.append((Gripper(discovery, command, is_held, key), own))
            else:
                robot_ns = self._observer.clock_ns
                output = Output(discovery, command, modes[own], is_held, robot_ns, key)
                self._outputs.append((output, own))
                if not all(is_held):
                    self._driving.append((output, own))
            for i, joint in enumerate(command.joints, own.start):
                self._positions[i] = self._observer.position_of(joint, command.state_topic, key)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if not self._is_stopped:  # a person may have moved the arm, so no old target is sent
            self.drop_targets(self.joint_positions())
            self.safe_stop()
        self._standing = None
        self._forget_targets()
        self._require_ready()
        if self._resetter:
            self._resetter.reset(seed or 0, (options or {}).get("task", ""))
        self.prepare()  # only now, since a reset may switch controllers
        self._observer.await_new()
        if self._judge:
            self._judge.begin()
        self._is_in_episode = True
        start = np.where(self._is_held, self.joint_positions(), np.float32(0))
        if any(is_held and i not in self._positions for i, is_held in enumerate(self._is_held)):
            return self._observer.observe(), {}
        return self._observer.observe(), {"executed_action": start}

    def prepare(self) -> None:
        """Before commands begin: each controller must take them, and each velocity be stoppable."""
        for output, _ in self._outputs:
            output.controller.require_active()
        if self._driving:
            self._deadman.start(max(self._stale_sec, _SILENT_PERIODS * self.period_sec))

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """What it returns cannot show this command yet, so the driver looks again later."""
        self._require_ready()
        info = {"is_success": self._judge.read()} if self._judge and self._is_in_episode else {}
        self._is_stopped = False
        self._send(action.tolist())
        return self._observer.observe(), float(info.get("is_success", 0)), False, False, info

    def get_observation(self) -> Observation:
        self._observer.require_fresh()
        return self._observer.observe()

    def joint_positions(self) -> Array:
        """(A,), with NaN for a dimension that is no joint."""
        positions = np.full(len(self._is_held), np.nan, np.float32)
        for i, reading in self._positions.items():
            positions[i] = reading.value().item()
        return positions

    def drop_targets(self, positions: Array) -> None:
        """Have the next stop hold these (A,), and the last target only where one is NaN."""
        self._forget_targets()
        if self._standing is not None:
            self._standing = np.where(np.isnan(positions), self._standing, positions).tolist()

    def safe_stop(self) -> None:
        """Zero each velocity and delta. Repeat each target, so that a gripper keeps its grip."""
        self._is_in_episode = False
        if self._judge:
            self._judge.end()
        if self._standing is not None:
            self._standing = self._at_rest(self._standing)
            for output, own in self._outputs:
                output.stop(self._standing[own], self.period_sec)
        self._deadman.disarm()
        self._is_stopped = True

    def close(self) -> None:
        if self._judge:
            self._judge.end()
        self._cleanup.close()

    def findings(self) -> list[Finding]:
        """About each controller, for `check`."""
        return [
            finding
            for output, own in self._outputs
            for finding in output.controller.findings(has_velocities=not all(self._is_held[own]))
        ]

    def _require_ready(self) -> None:
        self._observer.require_fresh()
        for output, _ in self._outputs:
            output.require_ready()

    def _forget_targets(self) -> None:
        for output, _ in self._outputs:
            output.forget()

    def _at_rest(self, values: list[float]) -> list[float]:
        pairs = zip(values, self._is_held, strict=True)
        return [value if is_held else 0.0 for value, is_held in pairs]

    def _send(self, values: list[float]) -> None:
        if self._driving:
            rest = self._at_rest(values)
            self._deadman.arm(
                {out.topic: out.unstamped(rest[own], self.period_sec) for out, own in self._driving}
            )
        self._standing = values
        for output, own in self._outputs:
            output.send(values[own], self.period_sec)


def _declared(names: Mapping[str, list[str]], rename: Mapping[str, str]) -> dict[str, Any]:
    known = {name for own in names.values() for name in own}
    if unknown := [name for name in rename if name not in known]:
        raise InputError(f"{KEY}.rename has '{unknown[0]}', and the names are {listed(known)}")
    return {kind: [rename.get(name, name) for name in own] for kind, own in names.items() if own}


def _space(value: Any) -> Box:
    low, high = (0, 255) if value.dtype == np.uint8 else (-np.inf, np.inf)
    return Box(low, high, value.shape, value.dtype)
