"""The user's Gymnasium environment, as the loop needs it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
import numpy as np

from smoothrl.core import imports
from smoothrl.core.config import Config
from smoothrl.core.declarations import declarations
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError, describe
from smoothrl.core.interfaces import Array
from smoothrl.robot.lerobot import LeRobotEnv
from smoothrl.tasks import TASKS

Env = gymnasium.Env[Any, Any]


def make_env(config: Config) -> Env:
    name, kwargs = config.environment.name, config.environment.kwargs
    imports.search_first(config.python_path)
    if name == "lerobot":
        kwargs = {**kwargs, "action_mode": config.environment.action_mode}
        return cast(Env, imports.call(LeRobotEnv, kwargs, "environment.kwargs", name))
    if ":" in name and not re.search(r"-v\d+$", name):  # module:Name-v0 is Gymnasium's own form
        env: Env = imports.build(name, kwargs, "environment.name", config.python_path)
        return env
    try:
        return gymnasium.make(TASKS[name].gym_id if name in TASKS else name, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        raise InputError(
            f"environment.name: '{name}' is no built-in task ({', '.join(TASKS)}), Gymnasium id "
            f"or module:callable. {error}"
        ) from None
    except SmoothRLError:
        raise
    except Exception as error:
        raise InputError(f"environment.name: making {name} failed: {describe(error)}") from error


@dataclass(frozen=True)
class Step:
    executed: Array
    by_human: bool
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None
    outcome_fixed: bool
    goal_offset: Array | None


class Driver:
    def __init__(self, env: Env, config: Config) -> None:
        space = getattr(env, "action_space", None)
        if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
            found = f"its action_space is {space}" if space else f"it is a {type(env).__name__}"
            raise InputError(
                f"environment.name must give a Gymnasium environment whose actions are a "
                f"one-dimensional Box; {found}"
            )
        self.action_space = space
        self.declared = declarations(env, "robot")
        if len(self.declared.get("action_names") or space.low) != len(space.low):
            raise InputError(
                f"the robot's metadata must have {len(space.low)} action_names, as its actions do"
            )
        self._env = env
        self._config = config.environment
        self._observation: Any = None
        self._steps = 0
        self._has_reset = False

    def reset(self, seed: int) -> None:
        with blame("reset", SmoothRLError if self._has_reset else InputError):
            result = self._env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError("the robot's reset() must return (observation, info)")
        self._observation, self._steps, self._has_reset = result[0], 0, True

    def step(self, action: Array) -> Step:
        with blame("step", SmoothRLError):
            result = self._env.step(action.astype(self.action_space.dtype))
            self._observation, reward, terminated, truncated, info = result
            self._steps += 1
            human = info.get("intervene_action")
            changed = info.get("executed_action", human)
            executed = action if changed is None else np.array(changed, np.float32)
            success = info.get("is_success", info.get("success"))
            step = Step(
                executed=executed,
                by_human=human is not None,
                reward=float(reward),
                terminated=bool(terminated or (success and self._config.end_on_success)),
                truncated=bool(truncated or self._steps >= self._config.max_frames),
                success=None if success is None else bool(success),
                outcome_fixed=bool(info.get("outcome_fixed")),
                goal_offset=_point(info.get("goal_offset")),
            )
        if executed.shape != action.shape or not np.isfinite([*executed, step.reward]).all():
            raise SafetyStop(
                f"the robot reported the action {executed.tolist()} and the reward {step.reward}; "
                f"these must be {len(action)} finite numbers and one"
            )
        return step

    def observe(self) -> dict[str, Any]:
        """A copy of the latest observation, in the form that the base gets."""
        seen = self._observation
        observation: dict[str, Any] = _copy(seen if isinstance(seen, Mapping) else {"state": seen})
        if self._config.prompt is not None:
            observation["prompt"] = self._config.prompt
        return observation

    def safe_stop(self) -> None:
        env: Any = self._env
        while not hasattr(env, "safe_stop") and isinstance(env, gymnasium.Wrapper):
            env = env.env
        if hasattr(env, "safe_stop"):
            with blame("safe_stop", SmoothRLError):
                env.safe_stop()


def _point(value: Any) -> Array | None:
    """Only the report draws this, so one that is not three numbers is left out."""
    with contextlib.suppress(ValueError, TypeError):
        if value is not None and np.isfinite(point := np.array(value, np.float32).reshape(3)).all():
            return point
    return None


def _copy(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(name): _copy(item, str(name)) for name, item in value.items()}
    if isinstance(value, str | bytes):
        return value
    with contextlib.suppress(ValueError, TypeError):
        if (array := np.asarray(value).copy()).dtype.kind in "biufSU":
            return array
    raise InputError(
        f"the observation '{key}' is a {type(value).__name__}; give an array, a number or text"
    )


@contextlib.contextmanager
def blame(method: str, failure: type[SmoothRLError]) -> Iterator[None]:
    try:
        yield
    except SmoothRLError:
        raise
    except Exception as error:
        raise failure(f"the robot's {method}() failed: {describe(error)}") from error
