"""Sending a frame's command: as it is, or through a local policy in several quicker steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smoothrl.config.schema import LocalConfig
from smoothrl.control.fallback import Fallback, Mode
from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.core import imports
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Clock
from smoothrl.core.timing import SECOND_NS
from smoothrl.records.episode import Controller
from smoothrl.robot.driver.driver import Driver, Step


@dataclass(slots=True)
class Sent:
    """What became of one frame's command."""

    step: Step  # over the whole frame
    mode: Mode
    time_ns: int  # of its first step
    lateness_ns: int  # the worst
    step_ns: int  # the driver's longest
    real_ns: int  # the driver's mean, in real time on either clock
    slip_ns: int = 0  # by which missed steps have put later ones off, so that there is no burst
    missed_steps: int = 0
    rows: Array | None = None  # (steps, A), from a local policy


class Actuator:
    """One command a frame."""

    def __init__(
        self, period_ns: int, driver: Driver, clock: Clock, on_tick: Callable[[int], None]
    ) -> None:
        """`on_tick` is told how late each command is, and raises if it must not be sent."""
        self._driver = driver
        self._clock = clock
        self._on_tick = on_tick
        self.period_ns = period_ns

    def reset(self) -> None:
        pass

    def mode(self, controller: Controller) -> Mode:
        """Who has this frame, given what the scheduler has for it."""
        return "hold" if controller == "hold" else "remote"

    def send(self, action: Array, mode: Mode, deadline_ns: int) -> Sent:
        clock = self._clock
        clock.sleep_until(deadline_ns)
        sent_ns = clock.now_ns()
        lateness_ns = max(0, sent_ns - deadline_ns)
        self._on_tick(lateness_ns)
        began_ns = self._driver.spent_ns()
        step = self._driver.step(action)
        step_ns = clock.now_ns() - sent_ns
        real_ns = self._driver.spent_ns() - began_ns
        sent = Sent(step, mode, sent_ns, lateness_ns, step_ns, real_ns)
        if lateness_ns > self.period_ns:
            sent.slip_ns = lateness_ns
            sent.missed_steps = 1
        return sent


class LocalActuator(Actuator):
    """The local policy carries out each command, or acts alone. Every step is filtered."""

    def __init__(
        self,
        local: LocalConfig,
        control_hz: float,
        driver: Driver,
        clock: Clock,
        on_tick: Callable[[int], None],
        safety_filter: SafetyFilter,
    ) -> None:
        self._steps = local.steps_per_frame(control_hz)
        super().__init__(int(SECOND_NS / control_hz / self._steps), driver, clock, on_tick)
        if driver.is_discrete:
            raise InputError("local.policy needs a robot whose actions are a Box; leave it out")
        self._policy: Any = imports.build(local.policy or "", local.kwargs, "local.policy")
        if not callable(getattr(self._policy, "act", None)):
            raise InputError(
                f"local.policy gave a {type(self._policy).__name__}, which has no method "
                "act(observation, command)"
            )
        self._filter = safety_filter.per_step(self._steps)
        self._fallback = Fallback(local, control_hz, self._steps)

    def reset(self) -> None:
        start = self._driver.start
        self._motion = Motion(start, start)
        self._last = start
        self._fallback.reset()
        if hasattr(self._policy, "reset"):
            with self._driver.calling("local.policy"):
                self._policy.reset()

    def mode(self, controller: Controller) -> Mode:
        self._is_steered = controller == "human"
        return self._fallback.mode(controller, self._driver.is_emergency)

    def send(self, action: Array, mode: Mode, deadline_ns: int) -> Sent:
        parts: list[Sent] = []
        for _ in range(self._steps):
            if mode == "remote" and self._driver.is_emergency and not self._is_steered:
                mode = "fallback"  # which does not wait for the next frame
            wanted, acted = self._act(action, mode)
            admitted = self._filter.admit(wanted, self._motion)
            part = super().send(admitted, acted, deadline_ns)
            parts.append(part)
            self._last = part.step.executed
            self._motion = self._filter.after(self._motion, wanted, self._last)
            deadline_ns += self.period_ns + part.slip_ns
            if part.step.terminated or part.step.truncated:
                break
        return self._joined(parts, action)

    def _act(self, command: Array, mode: Mode) -> tuple[Array, Mode]:
        """The action (A,) that is wanted, and whose it is."""
        space = self._filter.space
        answer = None
        if mode != "hold":
            with self._driver.calling("local.policy"):
                given = command.copy() if mode == "remote" else None
                answer = self._policy.act(self._driver.observation, given)
                answer = None if answer is None else np.array(answer, np.float32)
        if answer is None:
            held = command if self._last is None else self._last
            answer = space.held(held)
            mode = "hold"
        return self._fallback.faded(self._filter.checked(answer), mode, self._last, space), mode

    def _joined(self, parts: list[Sent], command: Array) -> Sent:
        steps = [part.step for part in parts]
        modes = {part.mode for part in parts}
        rows = np.stack([step.executed for step in steps])
        by_human = any(step.by_human for step in steps)
        if by_human or modes != {"remote"}:
            command = self._filter.space.over_steps(rows)
        whole = replace(
            steps[-1],
            executed=command,
            by_human=by_human,
            reward=sum(step.reward for step in steps),
            success=next((s.success for s in reversed(steps) if s.success is not None), None),
            outcome_fixed=any(step.outcome_fixed for step in steps),
        )
        mode: Mode = "remote"
        if "fallback" in modes:
            mode = "fallback"
        elif "hold" in modes:
            mode = "hold"
        return Sent(
            step=whole,
            mode=mode,
            time_ns=parts[0].time_ns,
            lateness_ns=max(part.lateness_ns for part in parts),
            step_ns=max(part.step_ns for part in parts),
            real_ns=sum(part.real_ns for part in parts) // len(parts),
            slip_ns=sum(part.slip_ns for part in parts),
            missed_steps=sum(part.missed_steps for part in parts),
            rows=rows,
        )
