"""The user's Gymnasium environment, as the loop needs it."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
import numpy as np

from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.core import imports
from smoothrl.core.config import EnvironmentConfig
from smoothrl.core.declarations import declarations
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError, describe
from smoothrl.core.observation import images_of, map_images
from smoothrl.core.protocols import Array
from smoothrl.core.tasks import TASKS

Env = gymnasium.Env[Any, Any]


def make_env(config: EnvironmentConfig) -> Env:
    name, kwargs = config.name, config.kwargs
    if name == "lerobot":
        kwargs = {**kwargs, "action_mode": config.action_mode}
        return cast(Env, imports.call(LeRobotEnv, kwargs, "environment.kwargs", name))
    if name == "android":
        from smoothrl.adapters.android.env import AndroidEnv

        return cast(Env, imports.call(AndroidEnv, kwargs, "environment.kwargs", name))
    if ":" in name and not re.search(r"-v\d+$", name):  # module:Name-v0 is Gymnasium's own form
        env: Env = imports.build(name, kwargs, "environment.name")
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
    """After `safe_stop`, the only thing that it sends is another `reset`."""

    def __init__(
        self, env: Env, config: EnvironmentConfig, has_base: bool, steps_per_frame: int
    ) -> None:
        space = getattr(env, "action_space", None)
        self.is_discrete = isinstance(space, gymnasium.spaces.Discrete)
        is_vector = isinstance(space, gymnasium.spaces.Box) and len(space.shape) == 1
        if not (self.is_discrete or is_vector):
            found = f"its action_space is {space}" if space else f"it is a {type(env).__name__}"
            raise InputError(
                f"environment.name must give a Gymnasium environment whose actions are a "
                f"one-dimensional Box, or Discrete; {found}"
            )
        if isinstance(space, gymnasium.spaces.Box) and space.dtype not in (np.float32, np.float64):
            raise InputError(
                f"the robot's actions are {space.dtype}, and rounding to that could break a limit; "
                "give its action_space float32, and convert in step()"
            )
        self.action_space = cast(Any, space)
        self.size = 1 if self.is_discrete else len(self.action_space.low)
        self.declared = declarations(env, "robot")
        if len(self.declared.get("action_names") or range(self.size)) != self.size:
            raise InputError(
                f"the robot's metadata must have {self.size} action_names, as its actions do"
            )
        self.observation: Any = None
        self.legal: Any = None  # the latest `action_mask`
        self.is_emergency = False  # the robot has asked for its local policy
        self.start: Array | None = None  # the action that holds the robot where `reset` left it
        self.busy: tuple[str, float] | None = None  # the call that is going on, and since when
        self._env = env
        # With no base to interpret it, the number of a state becomes one-hot.
        seen, spaces = getattr(env, "observation_space", None), gymnasium.spaces
        is_counted = isinstance(seen, spaces.Discrete | spaces.MultiDiscrete | spaces.Tuple)
        self._flattened = seen if is_counted and not has_base else None
        self.config = config
        self._most_steps = config.max_frames * steps_per_frame
        self._safe_stop = _method(env, "safe_stop")
        self._intervention = _method(env, "get_intervention")
        self._steps = 0
        self._has_reset = self._is_stopped = False

    @contextlib.contextmanager
    def calling(self, name: str, failure: type[SmoothRLError] = SmoothRLError) -> Iterator[None]:
        """Around the user's code while the robot may be moving. The watchdog looks on."""
        self.busy = name, time.monotonic()
        try:
            with raising_as(name, failure):
                yield
        finally:
            self.busy = None

    def reset(self, seed: int) -> None:
        self._is_stopped = False
        with self.calling("reset", SmoothRLError if self._has_reset else InputError):
            result = self._env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError("the robot's reset() must return (observation, info)")
        self.observation, self._steps, self._has_reset = result[0], 0, True
        info = result[1] if isinstance(result[1], Mapping) else {}
        self.legal, start = info.get("action_mask"), info.get("executed_action")
        with raising_as("reset", InputError):
            self.is_emergency = bool(info.get("emergency"))
            self.start = None if start is None else self._as_action(start)
        if self.start is not None and not self._is_action(self.start):
            raise InputError(
                f"the executed_action of the robot's reset() must be {self.size} finite numbers"
            )

    def intervention(self) -> Array | None:
        """What a person wants to do at this frame, if anything."""
        if self._intervention is None:
            return None
        with self.calling("get_intervention"):
            wanted = self._intervention()
            return None if wanted is None else self.as_intervention(wanted)

    def as_intervention(self, wanted: Any) -> Array:
        """A person's action or offset, before anything is added to it."""
        if not self._is_action(action := self._as_action(wanted)):
            raise SafetyStop(
                f"refused the intervention {action.tolist()}, which is not {self.size} finite "
                "numbers"
            )
        return action

    def step(self, action: Array) -> Step:
        if self._is_stopped:
            raise SafetyStop("refused a command after the robot's safe stop")
        command = int(action[0]) if self.is_discrete else action.astype(self.action_space.dtype)
        with self.calling("step"):
            result = self._env.step(command)
        with raising_as("step", SmoothRLError):
            self.observation, reward, terminated, truncated, info = result
            self._steps += 1
            self.legal, self.is_emergency = info.get("action_mask"), bool(info.get("emergency"))
            # HIL-SERL's form, and then gym-hil's.
            human = info.get("intervene_action")
            if human is None and info.get("is_intervention"):
                human = info.get("teleop_action", action)
            changed = info.get("executed_action", human)
            executed = action if changed is None else self._as_action(changed)
            success = info.get("is_success", info.get("success"))
            step = Step(
                executed=executed,
                by_human=human is not None,
                reward=float(reward),
                terminated=bool(terminated or (success and self.config.end_on_success)),
                truncated=bool(truncated or self._steps >= self._most_steps),
                success=None if success is None else bool(success),
                outcome_fixed=bool(info.get("outcome_fixed")),
                goal_offset=_point(info.get("goal_offset")),
            )
        if not (self._is_action(executed) and np.isfinite(step.reward)):
            raise SafetyStop(
                f"the robot reported the action {executed.tolist()} and the reward {step.reward}; "
                f"these must be {len(action)} finite numbers and one"
            )
        return step

    def observe(self, images: bool = True) -> dict[str, Any]:
        """A copy of the latest observation, in the form that the base gets."""
        seen = self.observation
        if not images and isinstance(seen, Mapping):
            seen = map_images(seen, lambda _: "")
        if self._flattened is not None:
            seen = np.asarray(gymnasium.spaces.flatten(self._flattened, seen), np.float32)
        observation: dict[str, Any] = _copy(seen if isinstance(seen, Mapping) else {"state": seen})
        if self.config.prompt is not None:
            observation["prompt"] = self.config.prompt
        return observation

    def pictures(self) -> dict[str, Any]:
        """The latest camera images, and `render` if the environment renders to an array."""
        pictures = images_of(self.observe())
        if getattr(self._env, "render_mode", None) == "rgb_array":
            with self.calling("render"):
                pictures["render"] = _copy(self._env.render(), "render")
        return pictures

    def safe_stop(self) -> None:
        """Once, until the next reset."""
        if not self._is_stopped:
            self._is_stopped = True
            with self.calling("safe_stop"):
                self.force_stop()

    def force_stop(self) -> None:
        """From another thread, beside a call that does not return. `safe_stop` still follows it."""
        if self._safe_stop:
            with raising_as("safe_stop", SmoothRLError):
                self._safe_stop()

    @property
    def can_stop(self) -> bool:
        return self._safe_stop is not None

    def _as_action(self, value: Any) -> Array:
        return np.array(value, np.float32, ndmin=int(self.is_discrete))

    def _is_action(self, value: Array) -> bool:
        return value.shape == (self.size,) and bool(np.isfinite(value).all())


def _method(env: Any, name: str) -> Callable[[], Any] | None:
    while not hasattr(env, name) and isinstance(env, gymnasium.Wrapper):
        env = env.env
    return getattr(env, name, None)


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
def raising_as(method: str, failure: type[SmoothRLError]) -> Iterator[None]:
    try:
        yield
    except SmoothRLError:
        raise
    except Exception as error:
        hint = "; to read the terminal, set control.keys=false" * isinstance(error, EOFError)
        raise failure(f"{named(method)} failed: {describe(error)}{hint}") from error


def named(call: str) -> str:
    """A method of the robot, or a config key that names a function."""
    return call if "." in call else f"the robot's {call}()"
