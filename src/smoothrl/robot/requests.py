"""Asking the base about what the robot sees, and waiting for it while commands are obeyed."""

import numpy as np

from smoothrl.config.schema import AsyncConfig
from smoothrl.control.history import ObservationHistory
from smoothrl.control.scheduler import Request
from smoothrl.core.errors import SafetyStop
from smoothrl.core.protocols import Array
from smoothrl.core.timing import SECOND_NS, Timing
from smoothrl.perception.observation import Observation
from smoothrl.robot.clients import Call, InferenceClient
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.driver import Driver

_BLIND_SEC = 0.25  # for which a velocity may stand while the robot waits for its next action


class Requests:
    """An episode's frames and the start-up's probes both reach the base through this."""

    def __init__(
        self,
        driver: Driver,
        inference: InferenceClient,
        context: RobotContext,
        timing: Timing,
        timeouts: AsyncConfig,
        poll_ns: int,
        has_local_policy: bool,
    ) -> None:
        """`poll_ns` is how often a wait looks for the operator's commands."""
        self.history = ObservationHistory()
        self.refusal: str | None = None  # why the newest chunk was refused, if it was
        self._driver = driver
        self._inference = inference
        self._clock = context.clock
        self._commands = context.commands
        self._timing = timing
        self._timeouts = timeouts
        self._poll_ns = poll_ns
        self._has_local_policy = has_local_policy

    def reset(self) -> None:
        """Forget an episode's observations, and any request of it that is in flight."""
        self._inference.cancel()
        self.history.clear()
        self.refusal = None

    def send(
        self,
        request: Request,
        committed: Array | None,
        candidates: int,
        at_rest: bool,
        probe: bool = False,
    ) -> Observation:
        """With the committed actions (budget, A) as they will run. Returns what the base got."""
        observation = self._driver.observe()
        legal = None if self._driver.legal is None else np.array(self._driver.legal)
        asked_ns = self._clock.now_ns()
        call = Call(request, observation, committed, asked_ns, at_rest, probe, legal, candidates)
        if probe:  # it is as large as a later request, and so takes as long
            call.history = [observation] * len(self.history.ages)
        else:
            call.history = self.history.before(request.frame)
        self._inference.ask(call)
        return observation

    def receive(self, until_ns: int) -> Call | None:
        """The next answered call, or None at the deadline."""
        while True:
            self._commands.check()
            poll_until_ns = min(until_ns, self._clock.now_ns() + self._poll_ns)
            call = self._inference.receive(poll_until_ns)
            if call or poll_until_ns == until_ns:
                self._commands.check()
                return call

    def wait_for(
        self,
        request: Request,
        timeout_key: str = "first_chunk_timeout_sec",
        is_blind: bool = False,
    ) -> Call:
        """With `is_blind`, a velocity stands meanwhile, so there is little time."""
        timeout_sec = getattr(self._timeouts, timeout_key)
        if is_blind:
            timeout_sec = max(_BLIND_SEC, 2 / self._timing.control_hz)
        until_ns = self._clock.now_ns() + round(timeout_sec * SECOND_NS)
        while call := self.receive(until_ns):
            if call.request is request:
                return call
        if is_blind:
            raise SafetyStop(
                f"the base took over {timeout_sec:g} s, and at timing.budget=0 the last velocity "
                "stands meanwhile; set a timing.budget that covers its latency"
            )
        raise self.starvation(timeout_key)

    def starvation(self, timeout_key: str) -> SafetyStop:
        """The stop for when that time has passed without a chunk."""
        timeout_sec = getattr(self._timeouts, timeout_key)
        cause = self.refusal or "the base did not answer in time"
        if self._has_local_policy:
            cause += ", or local.policy gave no action"
        return SafetyStop(
            f"stopped after {timeout_sec:g} s without a chunk (async.{timeout_key}): {cause}"
        )
