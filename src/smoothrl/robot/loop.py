"""The one control loop: training, evaluation and deployment, on either clock."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from smoothrl.config.schema import AsyncConfig, InterventionConfig, LocalConfig, TimingConfig
from smoothrl.control.answers import fault_in
from smoothrl.control.head import Head, Proposal, apply_head, correction_at
from smoothrl.control.history import ObservationHistory
from smoothrl.control.intervention import Arbiter
from smoothrl.control.monitors import FrameMonitors
from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.control.scheduler import Request, Scheduler
from smoothrl.core.arrays import is_finite
from smoothrl.core.errors import SafetyStop
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS
from smoothrl.perception.cameras import CAMERA_SEC, Cameras, Sight
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import flatten
from smoothrl.records.declarations import ages_read
from smoothrl.records.episode import Episode, Frame
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.actuation import Actuator, LocalActuator
from smoothrl.robot.cameras import check_cameras, with_cameras
from smoothrl.robot.clients import Call, InferenceClient
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.teleoperation import Teleoperation

_BLIND_SEC = 0.25  # for which a velocity may stand while the robot waits for its next action
_SOONEST = 0.9  # of a period after the last command, for a robot that is its own clock
_LEAD_NS = 3 * MILLISECOND_NS  # for a frame's work, apart from its pictures
_POLL_NS = {"wall": 5 * MILLISECOND_NS, "virtual": SECOND_NS}  # for a command, while it waits


class ControlLoop:
    def __init__(
        self,
        driver: Driver,
        safety_filter: SafetyFilter,
        monitors: FrameMonitors,
        context: RobotContext,
        timing: TimingConfig,
        timeouts: AsyncConfig,
        local: LocalConfig,
        intervention: InterventionConfig,
        all_observations: bool,
    ) -> None:
        self._driver, self.safety_filter, self.monitors = driver, safety_filter, monitors
        clock = self._clock = context.clock
        self._commands, driver.on_fault = context.commands, self._obey
        self._timeouts, self._timing = timeouts, timing.frames
        space = safety_filter.space
        about = {"robot": driver.declared, "space": space.record()}
        self.inference = InferenceClient(context.inference, clock, timing, about)
        self._keeps_moving = bool(space.drives.any()) and timing.clock == "wall"
        self._output = (
            LocalActuator(local, timing.control_hz, driver, clock, self._on_step, safety_filter)
            if local.policy
            else Actuator(int(SECOND_NS / timing.control_hz), driver, clock, self._on_tick)
        )
        self._is_wall = timing.clock == "wall"
        self._follows_robot = driver.config.paces_itself and timing.clock == "wall"
        self._most_starved = timeouts.sample_timeout_sec * timing.control_hz  # frames in a row
        self._poll_ns = _POLL_NS[timing.clock]
        self._scheduler = Scheduler(self._timing, space)
        self._arbiter = Arbiter(intervention, self._scheduler, self.safety_filter)
        self._motion, self._keeps_all = Motion(), all_observations
        self._history = ObservationHistory()
        self._cameras: Cameras | None = None
        self._refusal: str | None = None  # why the newest chunk was refused, if it was
        self._early: Call | None = None  # a good reply that waits for its rows to start
        self.recheck: Callable[[Message], str | None] = lambda _: None  # why a new base won't do
        self.on_chunk: Callable[[Array], None] = lambda _: None  # it gets the base's own rows
        self.candidates = 1  # that the base samples for a head that takes several

    def run(
        self,
        episode: Episode,
        head: Head,
        *,
        for_learning: bool,
        record: Callable[[], None] = lambda: None,
        teleoperator: Teleoperation | None = None,
    ) -> None:
        """Fill in the episode, calling `record` after each frame. It keeps all that ran."""
        scheduler, clock, timing = self._scheduler, self._clock, self._timing
        episode.choices = head.choices
        base_noise = head.choices.get("base_noise")
        self.inference.begin(episode.seed, base_noise)
        self._commands.enter("resetting")
        began_ns, spent_ns = time.monotonic_ns(), self._driver.spent_ns()
        self.reset(episode.seed)
        episode.task = self._driver.task
        episode.prompt = str(self._driver.peek().get("prompt", ""))
        episode.reset_ns = self._driver.spent_ns() - spent_ns
        self._arbiter.begin(head.spec)
        chooses = head.takes_candidates and (head.version or head.exploration)
        chooses = chooses and base_noise != 0  # or the candidates would all be the same
        candidates = self.candidates if chooses else 1
        cameras = self._cameras_for(head)
        lead_ns = self._lead_ns(cameras)
        if teleoperator:
            teleoperator.reset()
        self._commands.enter("running")
        started_ns, origin_ns, origin_frame, starved = 0, 0, 0, 0
        while episode.ending == "cut_short":
            seq = scheduler.frame
            deadline_ns = origin_ns + timing.duration_ns(seq - origin_frame)
            while seq and (call := self._receive(deadline_ns - lead_ns)):
                self._take(call, episode, head)
            if seq and self._commands.apply_verdict(episode):
                break
            self._driver.refresh()
            self._history.keep(seq, self._driver.observe)
            sight = cameras.look(self._driver.peek()) if cameras else None
            if sight:
                head.see(sight)
            state = self._state(head) if head.is_reactive else None
            waits = scheduler.will_wait
            if not waits:  # before the request, whose committed actions it changes
                self._react(episode, head, state)
            if request := scheduler.request():
                self._ask(request, candidates, at_rest=waits)
            if request and waits:
                self._take(self._wait_for(request, is_moving=seq > 0), episode, head)
                self._react(episode, head, state)
                if scheduler.must_wait:
                    raise SafetyStop(f"stopped at rest: {self._refusal}")
                origin_ns, origin_frame = clock.now_ns(), seq
                deadline_ns, started_ns = origin_ns, started_ns if seq else origin_ns

            person = self._driver.intervention()
            if teleoperator and person is None:
                person = teleoperator.read(scheduler.command().proposed, scheduler.hold().proposed)
            keeps = self._keeps_all and not (request and self._timing.budget == 0)
            seen = self._driver.observe() if keeps else {}
            frame, slip_ns = self._send(episode, person, deadline_ns, starved)
            frame.observation, episode.duration_ns = seen, time.monotonic_ns() - began_ns
            frame.state = state
            frame.pull = head.pull if frame.controller in ("policy", "reserve") else None
            if sight:
                _note_sight(frame, sight)
            if self._follows_robot:  # the next frame starts now, unless its step did not wait
                self.inference.collect(clock.now_ns())
                soonest_ns = frame.time_ns + int(_SOONEST * timing.duration_ns(1))
                origin_ns, origin_frame, slip_ns = max(clock.now_ns(), soonest_ns), seq + 1, 0
            frame.time_ns, origin_ns = frame.time_ns - started_ns, origin_ns + slip_ns
            starved = starved + 1 if frame.controller == "hold" else 0
            episode.frames.append(frame)
            record()
            self._obey(self.monitors.frame(frame))

        if episode.ending == "truncated" and for_learning:
            # The last command stands meanwhile, so this gets no more time than a hold does.
            self._ask(request := scheduler.look_ahead())
            if self._keeps_moving and not self._driver.config.is_ours:
                self._driver.safe_stop()
            with contextlib.suppress(SafetyStop):
                self._early = None
                self._take(self._wait_for(request, "sample_timeout_sec"), episode, head)
                if self._early:
                    self._decide(self._early, episode, head, self._state(head))
        # The last command has its period too, before a reset may follow it.
        self.inference.cancel()
        while self._receive(origin_ns + timing.duration_ns(scheduler.frame - origin_frame)):
            pass

    def _cameras_for(self, head: Head) -> Cameras | None:
        """None unless the head reads pictures, or a later one will learn from these."""
        if head.is_idle or not head.spec.visual_size:
            return None
        self._cameras = self._cameras or Cameras(
            head.spec.reads.reduced,
            self._timing.control_hz,
            is_bgr=self._driver.declared.get("color_order") == "bgr",
            is_simulated=self._driver.config.is_ours,
            has_deadline=self._is_wall,
        )
        self._cameras.reset()
        return self._cameras

    def _lead_ns(self, cameras: Cameras | None) -> int:
        """A frame's work starts this early, so that only the command is left for its deadline."""
        if self._follows_robot or not self._is_wall:
            return 0
        pictures_ns = round(cameras.per_frame * CAMERA_SEC * SECOND_NS) if cameras else 0
        return min(_LEAD_NS + pictures_ns, self._output.period_ns // 2)

    def _send(
        self, episode: Episode, person: Array | None, deadline_ns: int, starved: int
    ) -> tuple[Frame, int]:
        """One command, through the safety filter. Also returns how far later ones are put off."""
        scheduler, safety_filter = self._scheduler, self.safety_filter
        seq, (command, wanted) = scheduler.frame, self._arbiter.steer(person)
        mode = self._output.mode(command.controller if person is None else "human")
        if starved + (mode == "hold") > self._most_starved:
            raise self._starvation(self._timeouts.sample_timeout_sec, "sample_timeout_sec")
        if mode != "remote":
            wanted = safety_filter.resting(scheduler.hold().proposed)
        action = safety_filter.admit(wanted, self._motion, self._driver.legal)
        sent = self._output.send(action, mode, deadline_ns)

        step, controller = sent.step, command.controller if sent.mode == "remote" else sent.mode
        by_human = step.by_human or person is not None
        meant = step.executed if step.by_human or controller == "fallback" else wanted
        self._motion = safety_filter.after(self._motion, meant, step.executed)
        self._arbiter.settle(step.executed, step.by_human)
        scheduler.advance(step.executed)
        episode.late_chunks = scheduler.late_chunks
        episode.success = episode.success if step.success is None else step.success
        episode.had_success |= bool(step.success)
        if step.terminated or step.truncated:
            episode.ending = "terminated" if step.terminated else "truncated"
        frame = Frame(
            seq=seq,
            time_ns=sent.time_ns,
            lateness_ns=sent.lateness_ns,
            controller="human" if by_human else controller,
            chunk=command.chunk,
            row=command.row,
            reference=command.reference,
            proposed=command.proposed,
            executed=step.executed,
            reward=step.reward,
            outcome_fixed=step.outcome_fixed,
            goal_offset=step.goal_offset,
            outlier=self.monitors.is_outlier(sent.lateness_ns, sent.step_ns),
            steps=sent.rows,
            step_ns=sent.real_ns,
            missed_steps=int(sent.missed_steps),
        )
        return frame, sent.slip_ns

    def _on_tick(self, lateness_ns: int) -> None:
        self._obey(self.monitors.tick(lateness_ns))

    def _on_step(self, lateness_ns: int) -> None:
        self._on_tick(lateness_ns)
        self.inference.collect(self._clock.now_ns())  # so that a reply's latency is not rounded up

    def reset(self, seed: int, task: str = "") -> None:
        self._commands.check()
        self._scheduler.reset()
        self.inference.cancel()
        self.monitors.reset()
        self._history.clear()
        self._driver.reset(seed, task)
        self._output.reset()
        self._motion, self._refusal = Motion(self._driver.start, self._driver.start), None
        self._early = None

    def choose_inputs(
        self, ignore: Sequence[str], trained: HeadSpec | None, may_see: bool = False
    ) -> HeadInputs:
        """After a reset, settle what the head reads, and tell those who need to know."""
        seen = self._driver.peek()
        inputs = HeadInputs.choose(seen, ignore, trained.reads if trained else None)
        inputs = replace(inputs, tasks=self._driver.config.prompts)
        if trained:
            check_cameras(inputs, seen)
        elif may_see:
            inputs = with_cameras(inputs, seen, self._driver.is_blind)
        self.inference.about["robot"] = {**self._driver.declared, "inputs": inputs.record()}
        self.monitors.inputs = replace(inputs, ignore=[*ignore, *inputs.clocks(seen)])
        unread = filter(inputs.ignores, flatten(seen))
        self._driver.layout.unread = {*unread, *inputs.left_out}
        return inputs

    def probe(self, committed: Array | None = None, candidates: int = 1) -> Call:
        """Ask the base about the present observation and wait, sending the robot nothing."""
        request = replace(self._scheduler.look_ahead(), committed=committed)
        self._ask(request, candidates, at_rest=True, probe=True)
        call = self._wait_for(request)
        if about := call.answer.get("about"):
            self._history.ages = ages_read(about)
        return call

    def _ask(
        self, request: Request, candidates: int = 1, at_rest: bool = False, probe: bool = False
    ) -> None:
        committed = request.committed
        if committed is not None:
            committed = self.safety_filter.foresee(committed, self._motion)
        observation, now_ns = self._driver.observe(), self._clock.now_ns()
        legal = None if self._driver.legal is None else np.array(self._driver.legal)
        call = Call(request, observation, committed, now_ns, at_rest, probe, legal, candidates)
        # A probe is as large as a later request, and so takes as long.
        copies = [observation] * len(self._history.ages)
        call.history = copies if probe else self._history.before(request.frame)
        self.inference.ask(call)
        if not probe:
            self._obey(self.monitors.observation(observation, request.frame))

    def _receive(self, until_ns: int) -> Call | None:
        while True:
            self._commands.check()
            step_ns = min(until_ns, self._clock.now_ns() + self._poll_ns)
            if (call := self.inference.receive(step_ns)) or step_ns == until_ns:
                self._commands.check()
                return call

    def _wait_for(
        self,
        request: Request,
        timeout_key: str = "first_chunk_timeout_sec",
        is_moving: bool = False,
    ) -> Call:
        timeout_sec = getattr(self._timeouts, timeout_key)
        if is_blind := is_moving and self._keeps_moving:
            timeout_sec = max(_BLIND_SEC, 2 / self._timing.control_hz)
        until_ns = self._clock.now_ns() + round(timeout_sec * SECOND_NS)
        while call := self._receive(until_ns):
            if call.request is request:
                return call
        if is_blind:
            raise SafetyStop(
                f"the base took over {timeout_sec:g} s, and at timing.budget=0 the last velocity "
                "stands meanwhile; set a timing.budget that covers its latency"
            )
        raise self._starvation(timeout_sec, timeout_key)

    def _take(self, call: Call, episode: Episode, head: Head) -> None:
        """Check a reply. A reactive head gets it when its rows start, and any other at once."""
        if not self._scheduler.wants(call.request):
            return
        if call.answer.get("halts"):
            self._obey(call.answer["error"])
        self._refusal = fault_in(call.answer, call.observation, head.spec)
        if self._refusal:
            episode.refused_chunks += 1
            return
        if session := call.answer.get("session"):
            self._obey(self.recheck(call.answer))
            self.inference.about["checked"] = session
        self.on_chunk(call.answer["actions"])
        if head.is_reactive:
            self._early = call
        else:
            self._decide(call, episode, head, None)

    def _react(self, episode: Episode, head: Head, state: Array | None) -> None:
        """Have a reactive head correct this frame, from the newest state (S,)."""
        scheduler = self._scheduler
        if state is None:
            return
        if (call := self._early) and scheduler.is_due(call.request):
            self._early = None
            if scheduler.wants(call.request):
                self._decide(call, episode, head, state)
        if not head.is_idle and (row := scheduler.newest_row()) is not None:
            scheduler.revise(correction_at(head, episode.decisions[-1], row, state))

    def _state(self, head: Head) -> Array | None:
        """None if the head cannot read it. The last correction then stands, and no chunk starts."""
        state = head.spec.reads.state(seen := self._driver.peek())
        if len(state) == head.spec.state_size and is_finite(state):
            return state
        self._refusal = head.spec.reads.not_finite(seen) or self._refusal
        return None

    def _decide(self, call: Call, episode: Episode, head: Head, state: Array | None) -> None:
        """Have the head choose and correct a chunk, and schedule it."""
        request, seam = call.request, self._scheduler.seam(call.request)
        proposal = Proposal(
            answer=call.answer,
            observation=call.observation,
            frame=request.frame,
            committed=call.committed,
            seam=seam,
            earlier=episode.decisions[-1] if episode.decisions else None,
            state=state,
            rejoining=self._arbiter.rejoining(request.frame + seam.row) if seam else 0,
            legal=call.legal,
        )
        decision, correction = apply_head(head, proposal)
        decision.latency_ns = call.answered_ns - call.asked_ns
        decision.inference_ns, decision.batch = call.answer["took_ns"], call.answer["batch"]
        decision.server = call.answer.get("server", "")
        if not self._scheduler.absorbs_offsets:
            decision.offset = np.zeros(len(decision.previous), np.float32) + request.offset
        episode.decisions.append(decision)
        self._scheduler.accept(request, decision.reference, correction)

    def _starvation(self, timeout_sec: float, key: str) -> SafetyStop:
        cause = self._refusal or "the base did not answer in time"
        if isinstance(self._output, LocalActuator):
            cause += ", or local.policy gave no action"
        return SafetyStop(f"stopped after {timeout_sec:g} s without a chunk (async.{key}): {cause}")

    def _obey(self, fault: str | None) -> None:
        if fault:
            self._commands.fault(fault)
        self._commands.check()


def _note_sight(frame: Frame, sight: Sight) -> None:
    frame.reduced = sight.pictures
    frame.picture_age = sight.age
    frame.missing_cameras = sorted(sight.missing) or None
