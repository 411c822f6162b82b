"""The one control loop: training, evaluation and deployment, on either clock."""

import contextlib
import threading
from dataclasses import replace

from smoothrl.control.decisions import decide, fault_in
from smoothrl.control.gate import Gate
from smoothrl.control.head import Head
from smoothrl.control.scheduler import Request, Scheduler
from smoothrl.core.config import Config
from smoothrl.core.errors import SafetyStop
from smoothrl.core.interfaces import Array, Clock
from smoothrl.core.ledger import Episode, Frame
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS
from smoothrl.robot.driver import Driver
from smoothrl.robot.link import Call, InferenceLink

_STOP_POLL_NS = SECOND_NS // 20


class ControlLoop:
    def __init__(
        self,
        config: Config,
        driver: Driver,
        gate: Gate,
        link: InferenceLink,
        clock: Clock,
        stop: threading.Event,
    ) -> None:
        self._timeouts = config.async_
        self._timing = config.timing.frames
        self._driver = driver
        self._gate = gate
        self._link = link
        self._clock = clock
        self._stop = stop
        # A frame's work starts this early, so that only the command is left for its deadline.
        lead_ns = min(3 * MILLISECOND_NS, self._timing.duration_ns(1) // 4)
        self._lead_ns = lead_ns if config.timing.clock == "wall" else 0
        self._scheduler = Scheduler(self._timing, gate.is_delta)
        self._last: Array | None = None
        self._refusal: str | None = None  # why the newest chunk was refused, if it was

    def run(self, episode: Episode, head: Head, *, for_learning: bool) -> None:
        """Fill in the episode. If this raises, it holds all that ran and reads as cut short."""
        scheduler, clock, timing = self._scheduler, self._clock, self._timing
        self.reset(episode.seed)
        started_ns, origin_ns, origin_frame, starved = 0, 0, 0, 0
        while True:
            seq = scheduler.frame
            deadline_ns = origin_ns + timing.duration_ns(seq - origin_frame)
            while seq and (call := self._receive(deadline_ns - self._lead_ns)):
                self._decide(call, episode, head)
            if request := scheduler.request():
                self._ask(request, at_rest=scheduler.must_wait)
            if scheduler.must_wait and request:
                self._decide(self._wait_for(request), episode, head)
                if scheduler.must_wait:
                    raise SafetyStop(f"stopped at rest: {self._refusal}")
                origin_ns, origin_frame = clock.now_ns(), seq
                deadline_ns, started_ns = origin_ns, started_ns if seq else origin_ns

            command = scheduler.command()
            starved = starved + 1 if command.controller == "hold" else 0
            if starved > self._timeouts.sample_timeout_sec * timing.control_hz:
                raise self._starvation(self._timeouts.sample_timeout_sec, "sample_timeout_sec")
            action = self._gate.admit(command.proposed, self._last)
            clock.sleep_until(deadline_ns)
            sent_ns = clock.now_ns()
            step = self._driver.step(action)

            self._last = step.executed
            scheduler.advance(step.executed)
            if step.by_human:  # what was planned starts from where the robot no longer is
                scheduler.void()
                starved = 0
            if sent_ns - deadline_ns > timing.duration_ns(1):  # never catch up in a burst
                origin_ns, origin_frame = sent_ns, seq
            episode.late_chunks = scheduler.late_chunks
            episode.success = episode.success if step.success is None else step.success
            episode.frames.append(
                Frame(
                    seq=seq,
                    time_ns=sent_ns - started_ns,
                    lateness_ns=max(0, sent_ns - deadline_ns),
                    controller="human" if step.by_human else command.controller,
                    chunk=command.chunk,
                    row=command.row,
                    reference=command.reference,
                    proposed=command.proposed,
                    executed=step.executed,
                    reward=step.reward,
                    outcome_fixed=step.outcome_fixed,
                    goal_offset=step.goal_offset,
                )
            )
            if step.terminated or step.truncated:
                break

        episode.ending = "terminated" if step.terminated else "truncated"
        if for_learning and not step.terminated:
            # The last command stands meanwhile, so this gets no more time than a hold does.
            self._ask(request := scheduler.look_ahead())
            with contextlib.suppress(SafetyStop):
                self._decide(self._wait_for(request, "sample_timeout_sec"), episode, head)
        # The last command has its period too, before a reset may follow it.
        self._link.cancel()
        while self._receive(origin_ns + timing.duration_ns(scheduler.frame - origin_frame)):
            pass

    def reset(self, seed: int) -> None:
        self._check_stop()
        self._scheduler.reset()
        self._link.cancel()
        self._last = self._refusal = None
        self._driver.reset(seed)

    def probe(self, committed: Array | None = None) -> Call:
        """Ask the base about the present observation and wait, sending the robot nothing."""
        request = replace(self._scheduler.look_ahead(), committed=committed)
        self._ask(request, at_rest=True, probe=True)
        return self._wait_for(request)

    def _ask(self, request: Request, at_rest: bool = False, probe: bool = False) -> None:
        committed = request.committed
        if committed is not None:
            committed = self._gate.admit_all(committed, self._last)
        observation, now_ns = self._driver.observe(), self._clock.now_ns()
        self._link.ask(Call(request, observation, committed, now_ns, at_rest, probe))

    def _receive(self, until_ns: int) -> Call | None:
        while True:
            self._check_stop()
            step_ns = min(until_ns, self._clock.now_ns() + _STOP_POLL_NS)
            if (call := self._link.receive(step_ns)) or step_ns == until_ns:
                self._check_stop()
                return call

    def _wait_for(self, request: Request, timeout_key: str = "first_chunk_timeout_sec") -> Call:
        timeout_sec = getattr(self._timeouts, timeout_key)
        until_ns = self._clock.now_ns() + round(timeout_sec * SECOND_NS)
        while call := self._receive(until_ns):
            if call.request is request:
                return call
        raise self._starvation(timeout_sec, timeout_key)

    def _decide(self, call: Call, episode: Episode, head: Head) -> None:
        """Check a reply, have the head correct it, and schedule it."""
        request = call.request
        if not self._scheduler.wants(request):
            return
        self._refusal = fault_in(call.answer, call.observation, head.spec)
        if self._refusal:
            episode.refused_chunks += 1
            return
        seam = self._scheduler.seam(request)
        earlier = episode.decisions[-1] if episode.decisions else None
        decision = decide(head, call.answer, call.observation, call.committed, seam, earlier)
        decision.frame, decision.latency_ns = request.frame, call.answered_ns - call.asked_ns
        episode.decisions.append(decision)
        self._scheduler.accept(request, decision.reference, decision.correction)

    def _starvation(self, timeout_sec: float, key: str) -> SafetyStop:
        cause = self._refusal or "the base did not answer in time"
        return SafetyStop(f"stopped after {timeout_sec:g} s without a chunk (async.{key}): {cause}")

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt
