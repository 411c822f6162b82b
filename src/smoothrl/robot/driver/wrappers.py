"""Actions that a robot reports from inside a wrapper, and so in that wrapper's inner units."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from smoothrl.core.errors import InputError
from smoothrl.robot.driver.info import by_name

REPORTS = ("executed_action", "intervene_action", "teleop_action")


class _Tap(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It sits just inside a wrapper that may convert actions, and changes nothing."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.given: Any = None  # the last action that came in
        self.reports: dict[str, Any] = {}  # copies of the actions in the last info that went out

    def __getattr__(self, name: str) -> Any:
        """The wrapper may use its inner environment's own attributes."""
        if name == "env":  # which a copy does not have yet
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        self.given = None
        return self._note(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        self.given = action
        return self._note(self.env.step(action))

    def _note(self, result: Any) -> Any:
        info = by_name(result[-1]) if isinstance(result, tuple) else {}
        self.reports = {key: copy.deepcopy(info.get(key)) for key in REPORTS}
        return result


class ReportedActions:
    """A report that reaches us just as it left the inside was never converted."""

    def __init__(self, env: Any) -> None:
        self._wrappers: list[Any] = []  # from the inside out
        while isinstance(env, gymnasium.Wrapper):
            is_clip = isinstance(env, gymnasium.wrappers.ClipAction)
            is_other = env.action_space != getattr(env.env, "action_space", None)
            if (is_other or isinstance(env, gymnasium.wrappers.TransformAction)) and not is_clip:
                if not isinstance(env.env, _Tap):
                    env.env = _Tap(env.env)
                self._wrappers.insert(0, env)
            env = env.env

    def read(self, info: Mapping[str, Any], key: str, sent: Any = None) -> Any:
        """`info[key]` in the outermost units. `sent` is the command, or None after a reset."""
        reported: Any = info.get(key)
        if reported is None:
            return None
        value = reported
        for wrapper in self._wrappers:
            if np.array_equal(reported, wrapper.env.reports.get(key)):
                value = _outward(value, wrapper, key, sent)
        return value


def _outward(value: Any, wrapper: Any, key: str, sent: Any) -> Any:
    inner = wrapper.env.action_space
    outer = wrapper.action_space
    if isinstance(wrapper, gymnasium.wrappers.RescaleAction) and np.shape(value) == outer.shape:
        with np.errstate(invalid="ignore", divide="ignore"):  # it leaves unbounded ones alone
            scale = (outer.high - outer.low) / (inner.high - inner.low)
            rescaled = outer.low + (np.asarray(value, float) - inner.low) * scale
        return np.where(np.isfinite(scale), rescaled, value)
    if sent is None:
        is_passed_on = isinstance(outer, Box) and outer.contains(np.asarray(value, outer.dtype))
        is_passed_on = is_passed_on and not isinstance(wrapper, gymnasium.ActionWrapper)
    else:
        given = wrapper.env.given
        is_passed_on = np.shape(given) == np.shape(sent) and np.allclose(given, sent)
    if type(wrapper) is gymnasium.wrappers.TransformAction and inner == outer:
        # A function that only limits actions leaves its own results as they are.
        is_passed_on = np.allclose(wrapper.action(np.array(value)), value)
    if is_passed_on or not np.asarray(value).any():  # zeros may well have been converted
        return value
    raise InputError(
        f"the robot's info['{key}'] comes from inside {type(wrapper).__name__}, which changes "
        "actions, so it is not in the units of the commands; convert it in that wrapper's step() "
        "and reset(), or report it from outside"
    )
