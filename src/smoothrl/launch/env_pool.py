"""Many simulations in one process. Each has the one control loop, in a thread of its own."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from smoothrl.core import events
from smoothrl.core.errors import SafetyStop, SmoothRLError
from smoothrl.core.events import Emit
from smoothrl.core.protocols import Clock, Message
from smoothrl.core.schedule import Assignment
from smoothrl.core.signals import RobotReady, RunCommand
from smoothrl.core.timing import SECOND_NS, VirtualClock, WallClock
from smoothrl.core.waiting import Condition, Semaphore
from smoothrl.launch.objects import open_env
from smoothrl.robot.commands import CommandState
from smoothrl.robot.driver import Env
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.session import run_robot
from smoothrl.robot.watchdog import STOP_SEC
from smoothrl.serving.run_batcher import Deliver
from smoothrl.transport.codec import decode, encode

_POLL_SEC = 0.05
_STATES = ("idle", "paused", "starting", "running", "pausing", "halted", "estopped")


class Inference(Protocol):
    def submit(self, requests: list[Message], deliver: Deliver) -> None: ...


class _EnvChannel:
    """One robot's line to inference, on the wall clock."""

    is_up = True

    def __init__(
        self, number: int, commands: CommandState, submit: Callable[[list[Message]], None]
    ):
        self.number, self.commands, self._submit = number, commands, submit
        self.replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.clock: Clock = WallClock()
        self.is_finished = False

    def send(self, message: Message) -> None:
        self._submit([decode(encode({**message, "env": self.number}))])

    def receive(self, until_ns: int | None = None) -> Message | None:
        timeout = None if until_ns is None else max(0, until_ns - time.monotonic_ns()) / SECOND_NS
        try:
            return self.replies.get(timeout=timeout)
        except queue.Empty:
            return None

    def renew(self) -> bool:
        return False

    def idle(self) -> None:
        self.commands.wait()


class _LockstepChannel(_EnvChannel):
    """On the virtual clock one robot runs at a time, in a fixed order, so that a run repeats."""

    def __init__(
        self, number: int, commands: CommandState, submit: Callable[[list[Message]], None]
    ):
        super().__init__(number, commands, submit)
        self.clock = VirtualClock()
        self.turn, self.back = Semaphore(0), Semaphore(0)
        self.can_go_on = self.is_free = self._is_asking = False

    def send(self, message: Message) -> None:
        super().send(message)
        self._is_asking = True
        if not message["at_rest"]:  # its next frames run while the batch is computed
            self._pass(can_go_on=True)

    def receive(self, until_ns: int | None = None) -> Message | None:
        while self._is_asking and not self.commands.urgent:
            self._pass()
            if not self.replies.empty():
                self._is_asking = False
                return self.replies.get()
        return None

    def idle(self) -> None:
        self._pass()
        self.commands.wait(0)

    def _pass(self, can_go_on: bool = False) -> None:
        self.can_go_on = can_go_on
        self.back.release()
        if not self.is_free:
            self.turn.acquire()


class EnvPool:
    def __init__(self, job: Job, inference: Inference, emit: Emit, can_wait: bool) -> None:
        config = job.config
        self._job, self._inference, self._emit = job, inference, emit
        self._in_turns = config.timing.clock == "virtual"
        self.assignments: deque[Assignment] = deque()
        self._asked: list[Message] = []
        self._unanswered, self._ready = 0, 0
        self._changed = Condition()
        self._failure: BaseException | None = None
        self._said: set[str] = set()
        self._states: dict[int, events.StateChanged] = {}
        self._state: events.StateChanged | None = None
        kind = _LockstepChannel if self._in_turns else _EnvChannel
        submit = self._asked.extend if self._in_turns else self._submit
        self._channels = []
        for i in range(config.environment.num_envs):
            own = partial(self._emit_for, i)
            commands = CommandState(config, own, can_wait, job.run.path, self.assignments)
            self._channels.append(kind(i, commands, submit))

    def give(self, command: RunCommand) -> None:
        """A command for every robot, confirmed by an event as one robot's is."""
        is_shared = command.name == "assignments"  # they all take from one queue
        answers = [
            channel.commands.acknowledge(RunCommand("heartbeat") if i and is_shared else command)
            for i, channel in enumerate(self._channels)
        ]
        if command.id is not None:
            self._emit(max(answers, key=lambda answer: bool(answer.refusal)))
        with self._changed:
            self._changed.notify_all()

    def run(self, between: Callable[[], bool]) -> None:
        """Until a robot's commands end it, or `between`, which is called while none has a turn."""
        with contextlib.ExitStack() as stack:
            config, given = self._job.config.environment, self._job.env
            envs = [stack.enter_context(open_env(config, given)) for _ in self._channels]
            pairs = zip(self._channels, envs, strict=True)
            threads = [threading.Thread(target=self._work, args=p, daemon=True) for p in pairs]
            for thread in threads:
                thread.start()
            stack.callback(self._shut_down, threads)
            while not (self._round(between) if self._in_turns else self._watch(between)):
                if self._failure:
                    raise self._failure

    def _round(self, between: Callable[[], bool]) -> bool:
        """Every robot runs up to its request. While the batch is computed, those that can go on."""
        channels = [channel for channel in self._channels if isinstance(channel, _LockstepChannel)]
        had_work = bool(self.assignments)  # which robots at rest leave where it is
        for channel in channels:
            self._give_turn(channel)
        asked, self._asked[:] = self._asked[:], []
        if asked:
            self._submit(asked)
        for channel in channels:
            if channel.can_go_on:
                self._give_turn(channel)
        is_over = not self._failure and between()
        with self._changed:
            if not (asked or is_over or (self.assignments and not had_work)):
                self._changed.wait(_POLL_SEC)
            while self._unanswered and not (self._failure or self._channels[0].commands.urgent):
                self._changed.wait(_POLL_SEC)
        return is_over

    def _give_turn(self, channel: _LockstepChannel) -> None:
        if not channel.is_finished:
            channel.turn.release()
            channel.back.acquire()

    def _watch(self, between: Callable[[], bool]) -> bool:
        time.sleep(_POLL_SEC)
        for channel in self._channels:
            if hung := channel.commands.hung():
                raise SmoothRLError(hung)
        return between()

    def _work(self, channel: _EnvChannel, env: Env) -> None:
        try:
            if isinstance(channel, _LockstepChannel):
                channel.turn.acquire()
            emit = partial(self._emit_for, channel.number)
            own = (channel.commands, channel.number, channel.idle)
            context = RobotContext(channel.clock, channel, None, emit, *own)
            run_robot(self._job, env, context)
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            channel.is_finished = True
            if isinstance(channel, _LockstepChannel):
                channel.can_go_on = False
                channel.back.release()

    def _shut_down(self, threads: list[threading.Thread]) -> None:
        for channel in self._channels:
            channel.commands.end(SafetyStop("the run has ended"))
            if isinstance(channel, _LockstepChannel):
                channel.is_free = True
                channel.turn.release()
        until = time.monotonic() + STOP_SEC
        for thread in threads:
            thread.join(max(0, until - time.monotonic()))

    def _submit(self, requests: list[Message]) -> None:
        for request in requests:
            request["name"] = f"{self._job.robot}/{request['env']}"
        with self._changed:
            self._unanswered += len(requests)
        self._inference.submit(requests, self._deliver)

    def _deliver(self, replies: list[Message] | BaseException) -> None:
        with self._changed:
            if isinstance(replies, BaseException):
                self._failure = self._failure or replies
            else:
                self._unanswered -= len(replies)
                for reply in replies:  # a copy, since a base may write to its arrays again
                    self._channels[reply["env"]].replies.put(decode(encode(reply)))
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
            before, self._states[number] = self._state, event
            self._state = max(self._states.values(), key=lambda s: _STATES.index(s.state))
            return self._state if self._state != before else None
        if isinstance(event, events.Warning):
            is_new = event.text not in self._said
            self._said.add(event.text)
            return event if is_new else None
        is_estop = isinstance(event, events.Alert) and event.text.startswith("emergency stop")
        return None if number and is_estop else event
