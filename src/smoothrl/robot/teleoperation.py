"""The source of interventions that the config names."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np

from smoothrl.adapters.leader_arm import Leader
from smoothrl.adapters.teleoperators import Gamepad, Keyboard, RobotInfo
from smoothrl.config.schema import InterventionConfig, TimingConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.config.tasks import TASKS
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.records import events, signals
from smoothrl.records.actions import ActionSpace
from smoothrl.robot.driver.driver import Driver

_KEY = "intervention.source"
_SPARED_SEC = 60.0  # of takeovers that do not count toward the time limit, so that an episode ends
_PROMPTS = {
    "lining up": "the robot holds still while the leader moves to its pose; hold it loosely",
    "steering": "you have control",
    None: "you have handed control back",
}
_DEVICES: dict[str, Any] = {"keyboard": Keyboard, "gamepad": Gamepad, "lerobot": Leader}


class Teleoperation:
    """A source has `read(observation, proposed)`, and may have `reset()` and `close()`."""

    def __init__(
        self,
        stated: InterventionConfig,
        timing: TimingConfig,
        driver: Driver,
        space: ActionSpace,
        keys: deque[str],
        bound: Array,
        emit: events.Emit,
    ) -> None:
        self._driver = driver
        self._emit = emit
        self._is_absolute = stated.mode == "absolute"
        self._most_spared = _SPARED_SEC * timing.control_hz
        self._takeover = signals.TakeoverChanged(None)  # as the operator was last told
        self.is_device = stated.is_device
        name = stated.source or ""
        if stated.is_device and timing.clock != "wall":
            raise InputError(f"{_KEY}={name} steers in real time; set timing.clock=wall")
        if driver.is_discrete and stated.is_device:
            raise InputError(f"{_KEY}={name} steers continuous actions, and these are discrete")
        # By default, as fast as the head can correct, so that it can copy what the person does.
        usual = np.where(space.is_delta, bound, bound / timing.frames.stride)
        usual[space.is_binary] = space.high[space.is_binary] - space.low[space.is_binary]
        speed = stated.speed or usual.tolist()
        self._space = space
        self._robot = RobotInfo(
            is_absolute=self._is_absolute,
            is_delta=space.is_delta,
            speed=per_dimension(speed, driver.size, "intervention.speed").astype(np.float32),
            control_hz=timing.control_hz,
            action_names=driver.declared.get("action_names") or (),
            keys=keys,
            held=np.zeros(driver.size, np.float32),
            space=space,
        )
        if stated.is_device:
            factory: Any = partial(_DEVICES[name], self._robot)
        else:
            target = _scripted(driver.config.name, stated.mode) if name == "scripted" else name
            factory = imports.find(target, _KEY)
        self._source = imports.call(factory, stated.kwargs, _KEY, name)
        if not hasattr(self._source, "read"):
            raise InputError(f"{_KEY}: {name} must give an object with read(observation, proposed)")
        self.help: str | None = self._source.help if stated.is_device else None

    def reset(self) -> None:
        self._is_first = True
        self._spared = 0  # frames of this episode
        self._enter(signals.TakeoverChanged(None))
        self._optional("reset")

    def read(self, proposed: Array, held: Array) -> Array | None:
        """The person's action or offset (A,), if they are steering."""
        driver = self._driver
        if self._is_first:  # nothing has run yet, so there is no last action to hold
            start = proposed if driver.start is None else driver.start
            held = self._space.held(start)
            self._is_first = False
        wanted = self._read(proposed, held, self._is_absolute)
        is_taken_over = wanted is not None and self.is_device and self._is_absolute
        if is_taken_over and self._spared < self._most_spared:
            self._spared += 1
            driver.spare_frame()
        return wanted

    def is_wanted(self) -> bool:
        """Between episodes: whether the operator asks to drive with the device."""
        with self._driver.calling(_KEY):
            return bool(self._source.is_wanted())

    def drive(self, held: Array) -> Array | None:
        """Between episodes, where there is nothing to add an offset to: their action (A,)."""
        return self._read(held, held, is_absolute=True)

    def let_go(self) -> None:
        """End any takeover by a device, and release a leader's motors."""
        if self.is_device:
            self.reset()

    def _read(self, proposed: Array, held: Array, is_absolute: bool) -> Array | None:
        driver = self._driver
        self._robot.held = held
        self._robot.is_absolute = is_absolute
        with driver.calling(_KEY):
            wanted = self._source.read(driver.observation, proposed.copy())
            wanted = None if wanted is None else driver.as_intervention(wanted)
        if self.is_device and is_absolute:
            self._tell_operator(is_steered=wanted is not None)
        return wanted

    def _tell_operator(self, is_steered: bool) -> None:
        takeover = signals.TakeoverChanged(None)
        if is_steered:
            takeover = signals.TakeoverChanged(
                "lining up" if self._source.is_lining_up else "steering"
            )
        if takeover != self._takeover:
            self._emit(events.Prompt(_PROMPTS[takeover.stage]))
        self._enter(takeover)

    def _enter(self, takeover: signals.TakeoverChanged) -> None:
        if takeover != self._takeover:
            self._emit(takeover)
        self._takeover = takeover

    def close(self) -> None:
        self._optional("close")

    def _optional(self, method: str) -> None:
        with self._driver.calling(_KEY):
            if hasattr(self._source, method):
                getattr(self._source, method)()


def _scripted(environment: str, mode: str) -> str:
    for name, task in TASKS.items():
        if environment in (name, task.gym_id) and task.operator:
            if mode != "residual":
                raise InputError("a scripted operator nudges; set intervention.mode=residual")
            return task.operator
    names = ", ".join(name for name, task in TASKS.items() if task.operator)
    raise InputError(f"only {names} have a scripted operator; name your own in {_KEY}")
