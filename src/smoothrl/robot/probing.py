"""Trying the robot's observation and the base at rest, for `check` and for the start-up."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from smoothrl.control.monitors import FrameMonitors
from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.control.scheduler import Scheduler
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import flatten
from smoothrl.records.declarations import ages_read
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.cameras import check_cameras, with_cameras
from smoothrl.robot.clients import Call, InferenceClient
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.requests import Requests


class Probing:
    """It shares a control loop's parts, follows that loop's `reset`, and moves nothing."""

    def __init__(
        self,
        driver: Driver,
        safety_filter: SafetyFilter,
        monitors: FrameMonitors,
        scheduler: Scheduler,
        inference: InferenceClient,
        requests: Requests,
        await_pictures: Callable[[], str | None],
    ) -> None:
        self._driver = driver
        self._filter = safety_filter
        self._monitors = monitors
        self._scheduler = scheduler
        self._inference = inference
        self._requests = requests
        self._await_pictures = await_pictures

    def choose_inputs(
        self, ignore: Sequence[str], trained: HeadSpec | None, may_see: bool = False
    ) -> HeadInputs:
        """Settle what the head reads, and tell those who need to know."""
        seen = self._driver.peek()
        inputs = HeadInputs.choose(seen, ignore, trained.reads if trained else None)
        inputs = replace(inputs, tasks=self._driver.config.prompts)
        self._monitors.inputs = replace(inputs, ignore=[*ignore, *inputs.clocks(seen)])
        unread = filter(inputs.ignores, flatten(seen))
        self._driver.layout.unread = {*unread, *inputs.left_out}

        if problem := self._await_pictures():
            raise InputError(problem)
        seen = self._driver.peek()
        if trained:
            check_cameras(inputs, seen)
        elif may_see:
            inputs = with_cameras(inputs, seen, self._driver.is_blind)
        self._inference.robot = {**self._driver.declared, "inputs": inputs.record()}
        return inputs

    def probe(self, committed: Array | None = None, candidates: int = 1) -> Call:
        """Ask the base about the present observation, and wait for its answer."""
        request = replace(self._scheduler.look_ahead(), committed=committed)
        if committed is not None:
            start = self._driver.start
            committed = self._filter.foresee(committed, Motion(start, start))
        self._requests.send(request, committed, candidates, at_rest=True, probe=True)
        call = self._requests.wait_for(request)
        if about := call.reply.about:
            self._requests.history.ages = ages_read(about.declared)
        return call
