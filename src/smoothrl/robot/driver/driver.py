"""The user's Gymnasium environment, as the loop needs it."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
import numpy as np

from smoothrl.config.schema import EnvironmentConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.core.arrays import is_finite
from smoothrl.core.errors import Fault, InputError, SafetyStop, SmoothRLError, describe
from smoothrl.core.protocols import Array
from smoothrl.perception.observation import Observation, views_of
from smoothrl.records.check_report import Finding
from smoothrl.records.declarations import declarations
from smoothrl.robot.driver.brake import Brake
from smoothrl.robot.driver.info import by_name, flag, success_in
from smoothrl.robot.driver.layout import Layout, as_observation
from smoothrl.robot.driver.looking import looker
from smoothrl.robot.driver.multitask import Env as Env
from smoothrl.robot.driver.multitask import check_known, task_begun, task_for
from smoothrl.robot.driver.positions import named_pose
from smoothrl.robot.driver.wrappers import ReportedActions
from smoothrl.transport.codec import copied


@dataclass(slots=True)
class Step:
    """What the robot made of one command. Actions are (A,)."""

    executed: Array
    by_human: bool
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None
    outcome_fixed: bool
    goal_offset: Array | None


class Driver:
    """After `safe_stop`, it sends no command until `reset` or `resume_at`."""

    is_blind = False  # if so, its observations are zeros that stand in for the robot's

    def __init__(
        self, env: Env, config: EnvironmentConfig, has_base: bool, steps_per_frame: int
    ) -> None:
        space = _checked_action_space(env)
        self.is_discrete = isinstance(space, gymnasium.spaces.Discrete)
        self.action_space = space
        # It times the robot's calls. A part of a vector environment has its own.
        self.spent_ns: Callable[[], int] = getattr(env, "spent_ns", time.monotonic_ns)
        self.size = 1 if self.is_discrete else len(self.action_space.low)
        self.declared = declarations(env, "robot")
        if len(self.declared.get("action_names") or range(self.size)) != self.size:
            raise InputError(
                f"the robot's metadata must have {self.size} action_names, as its actions do"
            )
        check_known(config, self.declared)
        self.task = ""  # of the episode, in a run of several
        self.observation: Any = None  # as the robot gave it
        self.layout = Layout()
        self.info_keys: set[str] = set()  # that its steps have had
        self.brake: Brake | None = None  # for where it has no safe stop of its own
        self.on_fault: Callable[[str], None] = lambda _: None  # which raises, to halt the robot
        self.legal: Any = None  # the latest `action_mask`
        self.is_emergency = False  # the robot has asked for its local policy
        self.start: Array | None = None  # the action that holds the robot where `reset` left it
        self.busy: tuple[str, float] | None = None  # the call that is going on, and since when
        self.failed_call: str | None = None  # the last to raise or be broken off, since the reset
        self._env = env
        self._find_methods()
        self.seen: Observation = {}
        self.seen_at = 0.0
        self._change: str | None = None  # in the observation's form, after which nothing is sent
        self._standing: Array | None = None  # the last command, for as long as it may act
        self._before: Array | None = None  # the one before that, which gives a position's speed
        # With no base to interpret it, the number of a state becomes one-hot.
        seen = getattr(env, "observation_space", None)
        spaces = gymnasium.spaces
        is_counted = isinstance(seen, spaces.Discrete | spaces.MultiDiscrete | spaces.Tuple)
        self._flattened = seen if is_counted and not has_base else None
        self.config = config
        self._most_steps = config.max_frames * steps_per_frame
        self._steps_per_frame = steps_per_frame
        self._steps = 0
        self._spared_steps = 0
        self.has_reset = False
        self._is_stopped = False

    def _find_methods(self) -> None:
        self._reported = ReportedActions(self._env)
        self._safe_stop = _method(self._env, "safe_stop")
        self._intervention = _method(self._env, "get_intervention")

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and highest action: its space's, unless the config corrects them."""
        return self._bound("low"), self._bound("high")

    def _bound(self, end: str) -> Any:
        stated = getattr(self.config, f"action_{end}")
        if stated is None:
            return getattr(self.action_space, end)
        return per_dimension(stated, self.size, f"environment.action_{end}")

    @property
    def most_frames(self) -> int | None:
        """The length of an episode, if the config or a Gymnasium time limit states one."""
        is_stated = self.config.max_frames != EnvironmentConfig.model_fields["max_frames"].default
        limit = getattr(getattr(self._env, "spec", None), "max_episode_steps", None)
        stated = self.config.max_frames if is_stated else None
        return min(filter(None, (limit, stated)), default=None)

    def calling(self, name: str, failure: type[SmoothRLError] = SmoothRLError) -> "_Call":
        """Around the user's code while the robot may be moving. The watchdog looks on."""
        return _Call(self, name, failure)

    def reset(self, seed: int, task: str = "") -> None:
        """Without a `task`, the seed picks one, if the run has several."""
        self._is_stopped = False
        task = task or task_for(seed, self.config)
        asked = {"options": {"task": task}} if task else {}
        with self.calling("reset", SmoothRLError if self.has_reset else InputError):
            result = self._env.reset(seed=seed, **asked)
        if self.config.has_a_simulation_per_task:
            self._find_methods()
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputError("the robot's reset() must return (observation, info)")
        self._steps = 0
        self._spared_steps = 0
        self.has_reset = True
        self._standing = None
        self.failed_call = None
        info = by_name(result[1])
        self._see(result[0])
        if self._change and self.config.has_a_simulation_per_task and task != self.task:
            raise InputError(
                f"one head needs one form of observation, and in the task {task} {self._change}; "
                "give all tasks the same keys and sizes"
            )
        self._refuse_if_changed()
        self.task = task_begun(task, self.config, info, self.seen) if task else ""
        self.legal = info.get("action_mask")
        with raising_as("reset", InputError):
            self.is_emergency = flag(info, "emergency")
            start = self._reported.read(info, "executed_action")
            self.start = None if start is None else self._as_action(start)
        if self.start is None and not (self.config.is_ours or self.is_discrete):
            self.start = self._pose_by_names()
        if self.start is not None and not self._is_action(self.start):
            raise InputError(
                f"the executed_action of the robot's reset() must be {self.size} finite numbers"
            )

    def _pose_by_names(self) -> Array | None:
        modes = per_dimension(self.config.action_mode, self.size, "environment.action_mode")
        is_motion = np.isin(modes, ("delta", "velocity"))
        return named_pose(self.seen, self.declared, is_motion, self.bounds)

    def resume_at(self, pose: Array) -> None:
        """Take commands again without a reset. The action (A,) holds the robot where it is now."""
        self.drop_targets(pose)  # a person may have moved it, so no stop may send an older target
        if self.config.is_live:
            with self.calling("reset"):
                cast(Any, self._env).prepare()
        self._is_stopped = False
        self._standing = None
        self.failed_call = None
        self.start = pose

    def spare_frame(self) -> None:
        """The next frame does not count toward `environment.max_frames`."""
        self._spared_steps += self._steps_per_frame

    def refresh(self) -> None:
        """A live robot shows the effect of a command only some time after `step` has returned."""
        if self.config.is_live:
            with self.calling("get_observation"):
                seen = cast(Any, self._env).get_observation()
            self._see(seen)

    def look_again(self) -> bool:
        """Take a new observation at rest. False if the robot has no way to give one."""
        look = looker(self._env)
        if look is None:
            return False
        with self.calling("get_observation"):
            self._see(look())
        return True

    def intervention(self) -> Array | None:
        """What a person wants to do at this frame, if anything."""
        if self._intervention is None:
            return None
        with self.calling("get_intervention"):
            wanted = self._intervention()
            return None if wanted is None else self.as_intervention(wanted)

    def as_intervention(self, wanted: Any) -> Array:
        """A person's action or offset, before anything is added to it."""
        action = self._as_action(wanted)
        if not self._is_action(action):
            raise SafetyStop(
                f"refused the intervention {action.tolist()}, which is not {self.size} finite "
                "numbers"
            )
        return action

    def step(self, action: Array) -> Step:
        if self._is_stopped:
            raise SafetyStop("refused a command after the robot's safe stop")
        self._refuse_if_changed()
        command = int(action[0]) if self.is_discrete else action.astype(self.action_space.dtype)
        self._before = self.start if self._standing is None else self._standing
        self._standing = action
        with self.calling("step"):
            observation, reward, terminated, truncated, info = self._env.step(command)
            self._steps += 1
            step = self._read(action, reward, terminated, truncated, by_name(dict(info)))
        is_action = step.executed is action or self._is_action(step.executed)
        if not (is_action and math.isfinite(step.reward)):
            raise SafetyStop(
                f"the robot reported the action {step.executed.tolist()} and the reward "
                f"{step.reward}; these must be {len(action)} finite numbers and one"
            )
        self._see(observation, is_last=step.terminated)
        is_over = (step.terminated or step.truncated) and self.config.is_ours
        self._standing = None if is_over else step.executed
        return step

    def _read(
        self, action: Array, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> Step:
        self.info_keys.update(info)
        self.legal = info.get("action_mask")
        self.is_emergency = flag(info, "emergency")
        key, by_human = _reported_action(info)
        executed = self._as_action(self._reported.read(info, key, action)) if key else action
        if key and self._is_action(executed) and not self.is_discrete:
            self._check_units(executed, key)
        success = success_in(info, self.config.success_key)
        return Step(
            executed=executed,
            by_human=by_human,
            reward=float(np.asarray(reward).item() if getattr(reward, "shape", ()) else reward),
            terminated=bool(terminated or (success and self.config.end_on_success)),
            truncated=bool(truncated or self._steps >= self._most_steps + self._spared_steps),
            success=success,
            outcome_fixed=flag(info, "outcome_fixed"),
            goal_offset=_point(info.get("goal_offset")),
        )

    def _check_units(self, executed: Array, key: str) -> None:
        """A wrapper that converts actions need not have an action space of its own to show it."""
        low, high = (np.asarray(bound, float) for bound in self.bounds)
        margin = np.where(high > low, high - low, np.inf)
        is_far = (executed < low - margin) | (executed > high + margin)
        if is_far.any():
            i = is_far.argmax()
            raise InputError(
                f"the robot's info['{key}'] is {executed[i]:g} in dimension {i}, where its actions "
                f"run from {low[i]:g} to {high[i]:g}; report it in the units of the commands"
            )

    def _see(self, observation: Any, is_last: bool = False) -> None:
        """Nothing acts on an episode's last observation, so one of another form is passed over."""
        self.observation = observation
        seen = observation
        self.seen_at = time.monotonic()
        try:
            if self._flattened is not None:
                seen = np.asarray(gymnasium.spaces.flatten(self._flattened, seen), np.float32)
            seen = as_observation(seen)
            change = self.layout.change(seen, self._steps)
        except InputError as error:
            if not self.seen:
                raise
            change = str(error)
        if not change:
            self.seen = seen
        self._change = None if is_last else change

    def _refuse_if_changed(self) -> None:
        if self._change:
            raise SafetyStop(f"the robot's observation has changed its form: {self._change}")

    def observe(self) -> Observation:
        """A copy of the latest observation, in the form that the base gets."""
        seen: Observation = copied(self.peek())
        return seen

    def peek(self) -> Observation:
        """The latest observation with its task and prompt. The robot may write over its arrays."""
        self._refuse_if_changed()
        own_prompt = self.config.tasks[self.task].prompt if self.task else None
        prompt = own_prompt or self.config.prompt
        if not self.task and prompt is None:
            return self.seen
        told = {"task": self.task or None, "prompt": prompt}
        return self.seen | {key: text for key, text in told.items() if text is not None}

    def pictures(self) -> dict[str, Any]:
        """The latest camera images, and `render` if the environment renders to an array."""
        pictures: Observation = copied(views_of(self.seen))
        if getattr(self._env, "render_mode", None) == "rgb_array":
            with self.calling("render"):
                pictures |= copied(as_observation({"render": self._env.render()}))
        return pictures

    def safe_stop(self) -> None:
        """Once, until it takes commands again."""
        if not self._is_stopped:
            self._is_stopped = True
            with self.calling("safe_stop"):
                self.force_stop()
                if self.brake and not self._safe_stop and self._standing is not None:
                    for command in self.brake.commands(self._before, self._standing):
                        result = self._env.step(command.astype(self.action_space.dtype))
                        self.observation = result[0]  # which safety.constraint reads

    @property
    def standing(self) -> Array | None:
        """The last command (A,) that the robot got, for as long as it may act."""
        return self._standing

    def joint_positions(self) -> Array | None:
        """(A,), from a robot that knows them apart from its observation, as a ROS one does."""
        if not self.config.is_live:
            return None
        positions: Array = cast(Any, self._env).joint_positions()
        return positions

    def findings(self) -> list[Finding]:
        """What a ROS robot can tell `check` of its controllers."""
        if not self.config.is_live:
            return []
        findings: list[Finding] = cast(Any, self._env).findings()
        return findings

    def drop_targets(self, positions: Array) -> None:
        """Have the next stop hold these (A,), and the last target only where one is NaN."""
        if self._standing is not None:
            self._standing = np.where(np.isnan(positions), self._standing, positions)
            self._before = self._standing
        if drop := getattr(self._env, "drop_targets", None):
            drop(positions)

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
        return value.shape == (self.size,) and is_finite(value)


def _checked_action_space(env: Env) -> Any:
    space = getattr(env, "action_space", None)
    if isinstance(space, gymnasium.spaces.Discrete):
        return space
    if not isinstance(space, gymnasium.spaces.Box) or len(space.shape) != 1:
        found = f"its action_space is {space}" if space else f"it is a {type(env).__name__}"
        raise InputError(
            f"environment.name must give a Gymnasium environment whose actions are a "
            f"one-dimensional Box, or Discrete; {found}"
        )
    if space.dtype not in (np.float32, np.float64):
        raise InputError(
            f"the robot's actions are {space.dtype}, and rounding to that could break a limit; "
            "give its action_space float32, and convert in step()"
        )
    return space


def _reported_action(info: dict[str, Any]) -> tuple[str | None, bool]:
    """The key of the action that ran, if the robot reports one, and whether a person gave it."""
    key = None
    by_human = False
    if info.get("intervene_action") is not None:  # HIL-SERL's form
        key = "intervene_action"
        by_human = True
    elif flag(info, "is_intervention"):  # gym-hil's
        by_human = True
        if info.get("teleop_action") is not None:
            key = "teleop_action"
    if info.get("executed_action") is not None:
        key = "executed_action"
    return key, by_human


def _method(env: Any, name: str) -> Callable[[], Any] | None:
    while not hasattr(env, name) and isinstance(env, gymnasium.Wrapper):
        env = env.env
    return getattr(env, name, None)


def _point(value: Any) -> Array | None:
    """Only the report draws this, so one that is not three numbers is left out."""
    try:
        point = None if value is None else np.array(value, np.float32).reshape(3)
    except (ValueError, TypeError):
        return None
    return point if point is not None and is_finite(point) else None


class _Call:
    """A class, since a generator would cost each frame several times as much."""

    def __init__(self, driver: Driver, name: str, failure: type[SmoothRLError]) -> None:
        self._driver = driver
        self._name = name
        self._failure = failure

    def __enter__(self) -> None:
        self._outer = self._driver.busy
        # The brake calls safety.constraint, and the watchdog must go on seeing the safe stop.
        if self._outer is None or self._outer[0] != "safe_stop":
            self._outer = None
            self._driver.busy = self._name, time.monotonic()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            self._driver.failed_call = self._name
        try:
            if isinstance(error, Fault):
                self._driver.on_fault(str(error))
            elif error is not None:
                with raising_as(self._name, self._failure):
                    raise error
        finally:
            self._driver.busy = self._outer


@contextlib.contextmanager
def raising_as(method: str, failure: type[SmoothRLError]) -> Iterator[None]:
    try:
        yield
    except SmoothRLError:
        raise
    except Exception as error:
        text = f"{named(method)} failed: {describe(error)}"
        if isinstance(error, EOFError):
            text += "; to read the terminal, set control.keys=false"
        raise failure(text) from error


def named(call: str) -> str:
    """A method of the robot, or a config key that names a function."""
    return call if "." in call else f"the robot's {call}()"
