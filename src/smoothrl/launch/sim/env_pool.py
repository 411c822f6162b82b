"""Many simulations in one process. Each has the one control loop."""

import contextlib
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, Protocol, TypeVar

import gymnasium

from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.waiting import Condition
from smoothrl.launch.objects import is_object, open_env, open_env_or_vector
from smoothrl.launch.sim.env_channel import EnvChannel
from smoothrl.launch.sim.lockstep import Lockstep, LockstepChannel
from smoothrl.launch.vector_env import SubEnv, VectorBatch, VectorEnv, check_count
from smoothrl.records import events
from smoothrl.records.assignment import Assignment
from smoothrl.records.events import Emit
from smoothrl.records.inference import InferenceReply, InferenceRequest
from smoothrl.records.signals import RobotReady, RunCommand
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.driver import Env
from smoothrl.robot.sessions import run_robot
from smoothrl.robot.watchdog import STOP_SEC
from smoothrl.run.commands import CommandState
from smoothrl.run.job import Job
from smoothrl.serving.run_batcher import Deliver
from smoothrl.storage import latch
from smoothrl.transport.codec import copied

_POLL_SEC = 0.05  # between two looks at the commands and the schedule, while nothing else happens
# The pool is in the last of these that any of its robots is in.
_STATES = ("idle", "paused", "starting", "running", "pausing", "halted", "estopped")

_Channel = TypeVar("_Channel", bound=EnvChannel)


class Inference(Protocol):
    """A batcher in this process, or the way to the replicas."""

    def submit(self, requests: list[InferenceRequest], deliver: Deliver) -> None: ...


class EnvPool(ABC, Generic[_Channel]):
    """To its launcher it is one robot: commands reach all simulations, and events are merged."""

    def __init__(self, job: Job, inference: Inference, emit: Emit, can_wait: bool) -> None:
        self.assignments: deque[Assignment] = deque()
        self._job = job
        self._inference = inference
        self._emit = emit
        self._unanswered = 0  # requests
        self._ready = 0  # robots
        self._changed = Condition()
        self._failure: BaseException | None = None
        self._said: set[str] = set()
        self._states: dict[int, events.StateChanged] = {}
        self._state: events.StateChanged | None = None
        self._channels: list[_Channel] = []
        for i in range(job.config.environment.num_envs):
            own = partial(self._emit_for, i)
            commands = CommandState(job.config, own, can_wait, job.latched_folder, self.assignments)
            commands.clears_latch = job.latched_folder == job.run.path
            self._channels.append(self._new_channel(i, commands))

    @abstractmethod
    def _new_channel(self, number: int, commands: CommandState) -> _Channel: ...

    @abstractmethod
    def _start(self, first: Env | VectorEnv, stack: contextlib.ExitStack) -> None:
        """Start every robot. Closing the stack ends them."""

    @abstractmethod
    def _go_on(self, between: Callable[[], bool]) -> bool:
        """Let the robots work for a while. Returns what `between` has said."""

    def give(self, command: RunCommand) -> None:
        """A command for every robot, confirmed by an event as one robot's is."""
        answers = []
        for channel in self._channels:
            # They all take from one queue of assignments, which the first has filled.
            is_done = channel.number > 0 and command.name == "assignments"
            own = RunCommand("heartbeat") if is_done else command
            answers.append(channel.commands.acknowledge(own))
        if command.id is not None:
            self._emit(max(answers, key=lambda answer: bool(answer.refusal)))
        with self._changed:
            self._changed.notify_all()

    def poll_latch(self) -> None:
        # Each reads it again, in case it has just been reset.
        if latch.reason(self._job.latched_folder):
            for channel in self._channels:
                channel.commands.poll_latch()

    def run(self, between: Callable[[], bool]) -> None:
        """Until a robot's commands end it, or `between`, which is called while none has a turn."""
        config = self._job.config
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(open_env_or_vector(config.environment, self._job.env))
            self._start(first, stack)
            while not self._go_on(between):
                if self._failure:
                    raise self._failure

    def _with_others(self, first: Env, stack: contextlib.ExitStack) -> list[Env]:
        config = self._job.config.environment
        given = self._job.env
        others = len(self._channels) - 1
        if others and is_object(given, "step"):
            raise InputError("environment.num_envs needs the robot's class, and not an object")
        return [first, *(stack.enter_context(open_env(config, given)) for _ in range(others))]

    def _work(self, channel: EnvChannel, env: Env) -> None:
        try:
            emit = partial(self._emit_for, channel.number)
            context = RobotContext(
                clock=channel.clock,
                inference=channel,
                learner=None,
                emit=emit,
                commands=channel.commands,
                env_index=channel.number,
                idle=channel.idle,
            )
            run_robot(self._job, env, context)
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self._failure is None:  # later ones follow from the first
            self._failure = error

    def _end(self) -> None:
        for channel in self._channels:
            channel.commands.end(SafetyStop("the run has ended"))

    def _submit(self, requests: list[InferenceRequest]) -> None:
        for request in requests:
            request.name = f"{self._job.robot_name}/{request.env}"
        with self._changed:
            self._unanswered += len(requests)
        self._inference.submit(requests, self._deliver)

    def _deliver(self, replies: list[InferenceReply] | BaseException) -> None:
        with self._changed:
            if isinstance(replies, BaseException):
                self._fail(replies)
            else:
                self._unanswered -= len(replies)
                for reply in replies:  # a copy, since a base may write to its arrays again
                    self._channels[reply.env].replies.put(copied(reply.record()))
            self._changed.notify_all()

    def _emit_for(self, number: int, event: events.Event) -> None:
        with self._changed:
            merged = self._as_one(number, event)
            if isinstance(merged, events.StateChanged):  # an older one must not overtake it
                self._emit(merged)
                return
        if merged:
            self._emit(merged)

    def _as_one(self, number: int, event: events.Event) -> events.Event | None:
        """The pool speaks as one robot: it is ready once all are, and halted once any is."""
        if isinstance(event, RobotReady):
            self._ready += 1
            return event if self._ready == len(self._channels) else None
        if isinstance(event, events.StateChanged):
            before = self._state
            self._states[number] = event
            self._state = max(self._states.values(), key=lambda s: _STATES.index(s.state))
            return self._state if self._state != before else None
        if isinstance(event, events.Warning):
            is_new = event.text not in self._said
            self._said.add(event.text)
            return event if is_new else None
        is_estop = isinstance(event, events.Alert) and event.text.startswith("emergency stop")
        return None if number and is_estop else event


class ThreadedPool(EnvPool[EnvChannel]):
    """On the wall clock, each robot has a thread and keeps its own time."""

    def _new_channel(self, number: int, commands: CommandState) -> EnvChannel:
        return EnvChannel(number, commands, self._submit)

    def _start(self, first: Env | VectorEnv, stack: contextlib.ExitStack) -> None:
        if isinstance(first, gymnasium.vector.VectorEnv):
            raise InputError(
                "a vector environment steps all its robots together; set timing.clock=virtual"
            )
        threads = []
        for channel, env in zip(self._channels, self._with_others(first, stack), strict=True):
            threads.append(threading.Thread(target=self._work, args=(channel, env), daemon=True))
        for thread in threads:
            thread.start()
        stack.callback(_join, threads)
        stack.callback(self._end)

    def _go_on(self, between: Callable[[], bool]) -> bool:
        time.sleep(_POLL_SEC)
        for channel in self._channels:
            if hung := channel.commands.hung():
                raise SmoothRLError(hung)
        return between()


class LockstepPool(EnvPool[LockstepChannel]):
    """On the virtual clock, the robots take turns, and their requests leave together."""

    def __init__(self, job: Job, inference: Inference, emit: Emit, can_wait: bool) -> None:
        self._asked: list[InferenceRequest] = []  # since the last batch left
        super().__init__(job, inference, emit, can_wait)

    def _new_channel(self, number: int, commands: CommandState) -> LockstepChannel:
        return LockstepChannel(number, commands, self._asked.extend)

    def _start(self, first: Env | VectorEnv, stack: contextlib.ExitStack) -> None:
        config = self._job.config
        vector = None
        envs: list[Env]
        if isinstance(first, gymnasium.vector.VectorEnv):
            check_count(first, config.environment)
            steps = config.timing.frames.stride * config.steps_per_frame
            vector = VectorBatch(first, config.environment, steps)
            envs = [
                SubEnv(vector, channel.number, partial(channel.wait_for_batch, "env"))
                for channel in self._channels
            ]
        else:
            envs = self._with_others(first, stack)
        for channel, env in zip(self._channels, envs, strict=True):
            channel.start(partial(self._work, channel, env))
            stack.callback(channel.finish)
        stack.callback(self._end)
        self._lockstep = Lockstep(self._channels, vector)

    def _go_on(self, between: Callable[[], bool]) -> bool:
        """Every robot runs up to its request. While the batch is computed, those that can go on."""
        had_work = bool(self.assignments)  # which robots at rest leave where it is
        self._lockstep.run("sending", "asking", "reply", "assignment")
        asked = self._asked.copy()
        self._asked.clear()
        if asked:
            self._submit(asked)
        self._lockstep.run("sending")
        is_over = False if self._failure else between()
        with self._changed:
            has_new_work = self.assignments and not had_work
            if not (asked or is_over or has_new_work):
                self._changed.wait(_POLL_SEC)
            while self._unanswered and not (self._failure or self._channels[0].commands.urgent):
                self._changed.wait(_POLL_SEC)
        return is_over


def make_pool(
    job: Job, inference: Inference, emit: Emit, can_wait: bool
) -> ThreadedPool | LockstepPool:
    if job.config.timing.clock == "virtual":
        return LockstepPool(job, inference, emit, can_wait)
    return ThreadedPool(job, inference, emit, can_wait)


def _join(threads: list[threading.Thread]) -> None:
    until = time.monotonic() + STOP_SEC
    for thread in threads:
        thread.join(max(0, until - time.monotonic()))
