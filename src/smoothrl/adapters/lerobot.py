"""A LeRobot `Robot` as a Gymnasium environment."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from smoothrl.adapters.lerobot_calibration import calibration_of
from smoothrl.adapters.lerobot_devices import connect, device_config, disconnect
from smoothrl.config.schema.fields import per_dimension
from smoothrl.core import imports
from smoothrl.core.flags import read_flag
from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import is_named_as_speed

_KEY = "environment.kwargs"
_RELEASES = "disable_torque_on_disconnect"  # LeRobot's default, with which an arm falls


class LeRobotEnv(gymnasium.Env[Observation, Array]):
    """`robot` is a robot's config, as LeRobot's commands take it, or a `module:callable`.

    `success(observation)` says whether the task is done, and `reset(robot)` prepares an episode.
    Both are `module:callable`.
    """

    def __init__(
        self,
        robot: Mapping[str, Any] | str,
        success: str | None = None,
        reset: str | None = None,
        *,
        action_mode: Sequence[str] = ("position",),
    ) -> None:
        # These come first, since importing their modules may register the robot's type.
        self._success = _hook(success, "success")
        self._reset = _hook(reset, "reset")
        if isinstance(robot, str):
            self.robot = imports.build(robot, {}, f"{_KEY}.robot")
            _keep_torque(self.robot)
        else:
            self.robot = _make(robot)
        features = self.robot.observation_features
        self._actions = list(self.robot.action_features)
        modes = per_dimension(action_mode, len(self._actions), "environment.action_mode")
        self._held = {
            name
            for name, mode in zip(self._actions, modes, strict=True)
            if mode not in ("delta", "velocity") and not is_named_as_speed(name)
        }
        self._joints = [name for name, kind in features.items() if not isinstance(kind, tuple)]
        self._cameras = {name: kind for name, kind in features.items() if isinstance(kind, tuple)}
        self.metadata = {"action_names": self._actions, "state_names": self._joints}
        if _sees_in_bgr(self.robot):
            self.metadata["color_order"] = "bgr"
        self.action_space = Box(-np.inf, np.inf, (len(self._actions),), np.float32)
        self.observation_space = Dict(
            {"observation.state": Box(-np.inf, np.inf, (len(self._joints),), np.float32)}
            | {f"observation.images.{n}": _pixels(n, shape) for n, shape in self._cameras.items()}
        )
        self._last_sent: dict[str, float] = {}
        self._is_stopped = False  # since then
        connect(self.robot)
        if calibration := calibration_of(self.robot):
            self.metadata["calibration"] = calibration

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if self._last_sent and not self._is_stopped:  # or a velocity would go on meanwhile
            self._last_sent = dict.fromkeys(self._actions, np.nan)  # a person may have moved it
            self.safe_stop()
        self._last_sent = {}
        self._is_stopped = False
        if self._reset:
            self._last_sent = dict.fromkeys(self._actions, np.nan)  # it moves, to where is unknown
            self._reset(self.robot)
        observation = self.get_observation()
        # Where a joint is, is where its first command starts from.
        seen = dict(zip(self._joints, observation["observation.state"].tolist(), strict=True))
        if not self._held <= seen.keys():
            return observation, {}
        start = [seen[name] if name in self._held else 0 for name in self._actions]
        return observation, {"executed_action": start}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._is_stopped = False
        self._last_sent = dict(zip(self._actions, action.tolist(), strict=True))
        sent = self.robot.send_action(dict(self._last_sent)) or {}  # which may have other keys too
        self._last_sent = {name: sent.get(name, wanted) for name, wanted in self._last_sent.items()}
        observation = self.get_observation()
        info: dict[str, Any] = {
            "executed_action": [self._last_sent[name] for name in self._actions]
        }
        if self._success:
            info["is_success"] = self._success(observation)
        is_success = read_flag(info.get("is_success"), f"{_KEY}.success")
        reward = 1.0 if is_success else 0.0
        return observation, reward, False, False, info

    def get_observation(self) -> Observation:
        seen = self.robot.get_observation()
        state = np.array([seen[name] for name in self._joints], np.float32)
        pictures = {f"observation.images.{name}": seen[name] for name in self._cameras}
        return {"observation.state": state} | pictures

    def drop_targets(self, positions: Array) -> None:
        """Have the next stop hold these (A,), and the last target only where one is NaN."""
        for name, position in zip(self._actions, positions.tolist(), strict=True):
            if name in self._last_sent and not np.isnan(position):
                self._last_sent[name] = position

    def safe_stop(self) -> None:
        """Hold every position, and zero every delta and velocity."""
        if not self._last_sent:
            return
        targets = self._last_sent
        if np.isnan(list(targets.values())).any():
            targets = self.robot.get_observation()
        # The last target, and not the measured position, so that a gripper keeps its grip.
        self.robot.send_action({n: targets[n] if n in self._held else 0.0 for n in self._actions})
        self._is_stopped = True

    def close(self) -> None:
        disconnect(self.robot)


def _sees_in_bgr(robot: Any) -> bool:
    parts = _parts(getattr(robot, "config", None), {})
    cameras = [camera for part, _ in parts for camera in getattr(part, "cameras", {}).values()]
    return bool(cameras) and all(getattr(camera, "color_mode", "") == "bgr" for camera in cameras)


def _pixels(camera: str, shape: tuple[int, ...]) -> Box:
    if camera.endswith("_depth"):  # in millimetres
        return Box(0, 65_535, shape, np.uint16)
    return Box(0, 255, shape, np.uint8)


def _hook(target: str | None, name: str) -> Callable[[Any], Any] | None:
    return imports.find(target, f"{_KEY}.{name}") if target else None


def _make(settings: Mapping[str, Any]) -> Any:
    config = device_config("robots", "RobotConfig", settings, f"{_KEY}.robot")
    from lerobot.robots import make_robot_from_config

    for part, stated in _parts(config, settings):
        if hasattr(part, _RELEASES) and _RELEASES not in stated:
            setattr(part, _RELEASES, False)
    return make_robot_from_config(config)


def _keep_torque(robot: Any) -> None:
    """Of a robot that is built already. Each arm of a pair has its own copy of the config."""
    for device in (robot, getattr(robot, "left_arm", None), getattr(robot, "right_arm", None)):
        config = getattr(device, "config", None)
        if getattr(config, _RELEASES, False):
            setattr(config, _RELEASES, False)


def _parts(config: Any, stated: Mapping[str, Any]) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """A robot's config and those of its arms, each with what the user stated of it."""
    yield config, stated
    for name, inner in getattr(config, "__dict__", {}).items():
        if dataclasses.is_dataclass(inner):
            yield from _parts(inner, stated.get(name, {}))
