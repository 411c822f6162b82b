"""The one control loop: training, evaluation and deployment, on either clock."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from smoothrl.config.schema import AsyncConfig, InterventionConfig, LocalConfig, TimingConfig
from smoothrl.control.drift import Drift
from smoothrl.control.head import Head, Proposal, apply_head, correction_at
from smoothrl.control.intervention import Arbiter
from smoothrl.control.monitors import FrameMonitors
from smoothrl.control.safety_filter import Motion, SafetyFilter
from smoothrl.control.scheduler import Command, Request, Scheduler
from smoothrl.core.arrays import is_finite
from smoothrl.core.errors import SafetyStop
from smoothrl.core.protocols import Array
from smoothrl.core.timing import SECOND_NS
from smoothrl.perception.cameras import Cameras, Sight
from smoothrl.perception.observation import Observation
from smoothrl.records.episode import Episode, Frame
from smoothrl.robot.actuation import Actuator, LocalActuator, Sent
from smoothrl.robot.between.mover import Mover
from smoothrl.robot.cameras import await_pictures
from smoothrl.robot.clients import Call, InferenceClient
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.driver import Driver, Step
from smoothrl.robot.driver.limits import check_start
from smoothrl.robot.following import Following
from smoothrl.robot.latency import latency_for
from smoothrl.robot.pacing import pacing_for
from smoothrl.robot.probing import Probing
from smoothrl.robot.requests import Requests
from smoothrl.robot.teleoperation import Teleoperation


@dataclass
class _Rollout:
    """What the steps of one episode share."""

    episode: Episode
    head: Head
    cameras: Cameras | None
    candidates: int  # to ask for
    lead_ns: int  # by which a frame's work starts before its deadline
    began_ns: int  # in real time on either clock
    starved: int = 0  # frames in a row that had nothing to run


class ControlLoop:
    """Runs episodes frame by frame. It asks the base ahead of time, and moves while that works."""

    def __init__(
        self,
        driver: Driver,
        safety_filter: SafetyFilter,
        monitors: FrameMonitors,
        following: Following,
        context: RobotContext,
        timing: TimingConfig,
        timeouts: AsyncConfig,
        local: LocalConfig,
        intervention: InterventionConfig,
        all_observations: bool,
        max_drift: float | None,
    ) -> None:
        clock = context.clock
        space = safety_filter.space
        self.safety_filter = safety_filter
        self.monitors = monitors
        self.inference = InferenceClient(
            context.inference, clock, latency_for(timing, clock), driver.declared, space
        )
        self.recheck: Callable[[Call], str | None] = lambda _: None  # why a new base won't do
        self.on_chunk: Callable[[Array], None] = lambda _: None  # it gets the base's own rows
        self.on_start: Callable[[Observation], None] = lambda _: None  # of each episode, at rest
        self.candidates = 1  # that the base samples for a head that takes several

        self._driver = driver
        self._following = following
        self._clock = clock
        self._commands = context.commands
        self._timing = timing.frames
        self._keeps_all = all_observations
        self._max_drift = max_drift
        self._keeps_moving = bool(space.drives.any()) and clock.is_real_time
        self._most_starved = timeouts.sample_timeout_sec * timing.control_hz  # frames in a row
        driver.on_fault = self._obey

        self._output = (
            LocalActuator(local, timing.control_hz, driver, clock, self._on_step, safety_filter)
            if local.policy
            else Actuator(int(SECOND_NS / timing.control_hz), driver, clock, self._on_tick)
        )
        self.mover = Mover(
            driver, safety_filter, following, self._output, self._timing, clock, self._commands
        )
        self._pacing = pacing_for(
            clock, self._timing, driver.config.paces_itself, self.inference.collect
        )
        self._scheduler = Scheduler(self._timing, space)
        self._arbiter = Arbiter(intervention, self._scheduler, safety_filter)
        self._requests = Requests(
            driver=driver,
            inference=self.inference,
            context=context,
            timing=self._timing,
            timeouts=timeouts,
            poll_ns=self._pacing.poll_ns,
            has_local_policy=bool(local.policy),
        )
        self.probing = Probing(
            driver=driver,
            safety_filter=safety_filter,
            monitors=monitors,
            scheduler=self._scheduler,
            inference=self.inference,
            requests=self._requests,
            await_pictures=self._await_pictures,
        )
        self._motion = Motion()
        self._cameras: Cameras | None = None
        self._early: Call | None = None  # a good reply that waits for its rows to start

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
        rollout = self._begin(episode, head, teleoperator)
        while episode.ending == "cut_short":
            if self._scheduler.frame > 0:
                self._await_frame(rollout)
                if self._commands.apply_verdict(episode):
                    break
            sight, state = self._perceive(rollout)
            has_asked = self._plan(rollout, state)
            person = self._read_person(teleoperator)
            observation = self._observation_to_record(has_asked)
            frame = self._act(rollout, person)
            _add_frame(rollout, frame, observation, sight, state)
            record()
            self._obey(self._following.frame() or self.monitors.frame(frame))
        if episode.ending == "truncated" and for_learning:
            self._decide_on_last(episode, head)
        self._await_last_period()

    def reset(self, seed: int, task: str = "") -> None:
        """Before each episode, and before the start-up's probes."""
        self._commands.check()
        self._scheduler.reset()
        self._requests.reset()
        self.monitors.reset()
        self._driver.reset(seed, task)
        check_start(self.safety_filter, self._driver)
        self._following.reset()
        self._output.reset()
        self._motion = Motion(self._driver.start, self._driver.start)
        self._early = None

    # The steps of `run`, in their order.

    def _begin(self, episode: Episode, head: Head, teleoperator: Teleoperation | None) -> _Rollout:
        """Reset the robot, and all that follows it through an episode."""
        episode.choices = head.choices
        base_noise = head.choices.get("base_noise", 1.0)
        self.inference.begin(episode.seed, base_noise)
        self._commands.enter("resetting")
        began_ns = time.monotonic_ns()
        spent_ns = self._driver.spent_ns()
        self.reset(episode.seed)
        self._obey(self._await_pictures())
        self.on_start(self._driver.peek())
        episode.task = self._driver.task
        episode.prompt = str(self._driver.peek().get("prompt", ""))
        episode.reset_ns = self._driver.spent_ns() - spent_ns

        self._arbiter.begin(head.spec)
        if self._max_drift and head.spec.corrects and not head.is_idle:
            self._scheduler.drift = Drift(head.spec, self._max_drift, head.reach)
        can_choose = head.takes_candidates and (head.version or head.exploration)
        samples_differ = base_noise != 0 or not head.spec.base.takes_noise
        candidates = self.candidates if can_choose and samples_differ else 1
        cameras = self._cameras_for(head)
        lead_ns = self._pacing.lead_ns(cameras, self._output.period_ns)
        if teleoperator:
            teleoperator.reset()
        self._commands.enter("running")
        return _Rollout(episode, head, cameras, candidates, lead_ns, began_ns)

    def _await_frame(self, rollout: _Rollout) -> None:
        """Take in replies until it is time to work on this frame."""
        start_ns = self._pacing.deadline_ns(self._scheduler.frame) - rollout.lead_ns
        while call := self._requests.receive(start_ns):
            self._take(call, rollout.episode, rollout.head)

    def _perceive(self, rollout: _Rollout) -> tuple[Sight | None, Array | None]:
        """The pictures for a head that sees, and the state (S,) for one that is reactive."""
        head = rollout.head
        self._driver.refresh()
        self._requests.history.keep(self._scheduler.frame, self._driver.observe)
        sight = rollout.cameras.look(self._driver.peek()) if rollout.cameras else None
        if sight:
            head.see(sight)
        state = self._state(head) if head.is_reactive else None
        return sight, state

    def _plan(self, rollout: _Rollout, state: Array | None) -> bool:
        """Have the head correct this frame, and ask for a chunk if one is due. Says if one was."""
        scheduler = self._scheduler
        waits = scheduler.will_wait
        if not waits:  # before the request, whose committed actions it changes
            self._react(rollout.episode, rollout.head, state)
            scheduler.limit()
        request = scheduler.request()
        if request is None:
            return False
        self._ask(request, rollout.candidates, at_rest=waits)
        if waits:
            is_blind = self._keeps_moving and scheduler.frame > 0
            call = self._requests.wait_for(request, is_blind=is_blind)
            self._take(call, rollout.episode, rollout.head)
            self._react(rollout.episode, rollout.head, state)
            scheduler.limit()
            if scheduler.must_wait:
                raise SafetyStop(f"stopped at rest: {self._requests.refusal}")
            self._pacing.restart(scheduler.frame)
        return True

    def _read_person(self, teleoperator: Teleoperation | None) -> Array | None:
        """A person's action or offset (A,), if one steers. The robot's own input comes first."""
        person = self._driver.intervention()
        if person is None and teleoperator:
            scheduler = self._scheduler
            return teleoperator.read(scheduler.command().proposed, scheduler.hold().proposed)
        return person

    def _observation_to_record(self, has_asked: bool) -> Observation:
        is_in_decision = has_asked and self._timing.budget == 0
        return self._driver.observe() if self._keeps_all and not is_in_decision else {}

    def _act(self, rollout: _Rollout, person: Array | None) -> Frame:
        """Send one command at its deadline, through the safety filter."""
        scheduler = self._scheduler
        seq = scheduler.frame
        command, wanted = self._arbiter.steer(person)
        mode = self._output.mode(command.controller if person is None else "human")
        starved = rollout.starved + 1 if mode == "hold" else rollout.starved
        if starved > self._most_starved:
            raise self._requests.starvation("sample_timeout_sec")
        if mode != "remote":
            wanted = self.safety_filter.resting(scheduler.hold().proposed)
        wanted = self._following.held_near(self.safety_filter.checked(wanted))
        action = self.safety_filter.admit(wanted, self._motion, self._driver.legal)
        sent = self._output.send(action, mode, self._pacing.deadline_ns(seq))

        step = sent.step
        meant = step.executed if step.by_human or sent.mode == "fallback" else wanted
        self._motion = self.safety_filter.after(self._motion, meant, step.executed)
        self._arbiter.settle(step.executed, step.by_human)
        scheduler.advance(step.executed)
        rollout.episode.late_chunks = scheduler.late_chunks
        _note_outcome(rollout.episode, step)
        self._pacing.after(seq, sent)
        return self._frame_of(seq, command, sent, is_steered=person is not None)

    def _decide_on_last(self, episode: Episode, head: Head) -> None:
        """The learner bootstraps a truncated episode from a decision on its last observation."""
        request = self._scheduler.look_ahead()
        self._ask(request)
        if self._keeps_moving and not self._driver.config.is_ours:
            self._driver.safe_stop()
        with contextlib.suppress(SafetyStop):
            self._early = None
            # The last command stands meanwhile, so this gets no more time than a hold does.
            self._take(self._requests.wait_for(request, "sample_timeout_sec"), episode, head)
            if self._early:
                self._decide(self._early, episode, head, self._state(head))

    def _await_last_period(self) -> None:
        """The last command has its period too, before a reset may follow it."""
        self.inference.cancel()
        while self._requests.receive(self._pacing.deadline_ns(self._scheduler.frame)):
            pass

    # From a request to a scheduled chunk.

    def _ask(self, request: Request, candidates: int = 1, at_rest: bool = False) -> None:
        committed = request.committed
        if committed is not None:
            committed = self.safety_filter.foresee(committed, self._motion)
        observation = self._requests.send(request, committed, candidates, at_rest)
        self._obey(self.monitors.observation(observation, request.frame))

    def _take(self, call: Call, episode: Episode, head: Head) -> None:
        """Check a reply. A reactive head gets it when its rows start, and any other at once."""
        if not self._scheduler.wants(call.request):
            return
        reply = call.reply
        if reply.halts:
            self._obey(reply.error)
        self._requests.refusal = call.fault(head.spec)
        if self._requests.refusal:
            episode.refused_chunks += 1
            return
        if reply.session:
            self._obey(self.recheck(call))
            self.inference.checked = reply.session
        self.on_chunk(call.answer["actions"])
        if head.is_reactive:
            self._early = call
        else:
            self._decide(call, episode, head, None)

    def _react(self, episode: Episode, head: Head, state: Array | None) -> None:
        """Have a reactive head correct this frame, from the newest state (S,)."""
        if state is None:
            return
        scheduler = self._scheduler
        call = self._early
        if call and scheduler.is_due(call.request):
            self._early = None
            if scheduler.wants(call.request):
                self._decide(call, episode, head, state)
        if head.is_idle:
            return
        row = scheduler.newest_row()
        if row is not None:
            scheduler.revise(correction_at(head, episode.decisions[-1], row, state))

    def _decide(self, call: Call, episode: Episode, head: Head, state: Array | None) -> None:
        """Have the head choose and correct a chunk, and schedule it."""
        request = call.request
        seam = self._scheduler.seam(request)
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
        applied = apply_head(head, proposal)
        decision = applied.decision
        decision.latency_ns = call.latency_ns
        decision.inference_ns = call.reply.took_ns
        decision.batch = call.reply.batch
        decision.server = call.answer.get("server", "")
        if not self._scheduler.absorbs_offsets:
            decision.offset = np.zeros(len(decision.previous), np.float32) + request.offset
        episode.decisions.append(decision)
        self._scheduler.accept(request, decision.reference, applied.correction, applied.own)

    # What goes into a frame, and what stops the robot.

    def _await_pictures(self) -> str | None:
        return await_pictures(self._driver, self.monitors, self._clock, self._commands.check)

    def _cameras_for(self, head: Head) -> Cameras | None:
        """None unless the head reads pictures, or a later one will learn from these."""
        if head.is_idle or not head.spec.visual_size:
            return None
        if self._cameras is None:
            self._cameras = Cameras(
                head.spec.reads.reduced,
                self._timing.control_hz,
                is_bgr=self._driver.declared.get("color_order") == "bgr",
                is_simulated=self._driver.config.is_ours,
                has_deadline=self._clock.is_real_time,
            )
        self._cameras.reset()
        return self._cameras

    def _state(self, head: Head) -> Array | None:
        """None if the head cannot read it. The last correction then stands, and no chunk starts."""
        seen = self._driver.peek()
        state = head.spec.reads.state(seen)
        if len(state) == head.spec.state_size and is_finite(state):
            return state
        if refusal := head.spec.reads.not_finite(seen):
            self._requests.refusal = refusal
        return None

    def _frame_of(self, seq: int, command: Command, sent: Sent, is_steered: bool) -> Frame:
        step = sent.step
        controller = command.controller if sent.mode == "remote" else sent.mode
        return Frame(
            seq=seq,
            time_ns=sent.time_ns - self._pacing.started_ns,
            lateness_ns=sent.lateness_ns,
            controller="human" if step.by_human or is_steered else controller,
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
            missed_steps=sent.missed_steps,
        )

    def _on_tick(self, lateness_ns: int) -> None:
        self._obey(self.monitors.tick(lateness_ns))

    def _on_step(self, lateness_ns: int) -> None:
        """A local policy's steps leave no wait in which a reply would be noticed."""
        self._on_tick(lateness_ns)
        self.inference.collect()

    def _obey(self, fault: str | None) -> None:
        if fault:
            self._commands.fault(fault)
        self._commands.check()


def _note_outcome(episode: Episode, step: Step) -> None:
    if step.success is not None:
        episode.success = step.success
    if step.success:
        episode.had_success = True
    if step.terminated:
        episode.ending = "terminated"
    elif step.truncated:
        episode.ending = "truncated"


def _add_frame(
    rollout: _Rollout,
    frame: Frame,
    observation: Observation,
    sight: Sight | None,
    state: Array | None,
) -> None:
    """With what was seen before its command."""
    frame.observation = observation
    frame.state = state
    if frame.controller in ("policy", "reserve"):
        frame.pull = rollout.head.pull
    if sight:
        frame.reduced = sight.pictures
        frame.picture_age = sight.age
        frame.missing_cameras = sorted(sight.missing) or None
    rollout.starved = rollout.starved + 1 if frame.controller == "hold" else 0
    rollout.episode.duration_ns = time.monotonic_ns() - rollout.began_ns
    rollout.episode.frames.append(frame)
