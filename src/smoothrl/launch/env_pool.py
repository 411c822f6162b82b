"""Many simulations in one process. Each has the one control loop, in a thread of its own."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from smoothrl.core.errors import SafetyStop, SmoothRLError
from smoothrl.core.protocols import Clock, Message
from smoothrl.core.schedule import Assignment
from smoothrl.core.timing import SECOND_NS, VirtualClock, WallClock
from smoothrl.core.waiting import Condition, Semaphore
from smoothrl.launch.parts import Parts
from smoothrl.robot.commands import CommandState
from smoothrl.robot.driver import Env
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.session import run_robot
from smoothrl.robot.watchdog import STOP_SEC
from smoothrl.serving.run_batcher import Deliver
from smoothrl.transport.codec import decode, encode

_POLL_SEC = 0.05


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
        self._submit([decode(encode({**message, "seat": self.number}))])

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

    def _pass(self, can_go_on: bool = False) -> None:
        self.can_go_on = can_go_on
        self.back.release()
        if not self.is_free:
            self.turn.acquire()


class EnvPool:
    def __init__(
        self, job: Job, inference: Inference, emit: Callable[[Message], None], can_wait: bool
    ) -> None:
        config = job.config
        self._job, self._inference, self._emit = job, inference, emit
        self._in_turns = config.timing.clock == "virtual"
        self.assignments: deque[Assignment] = deque()
        self._asked: list[Message] = []
        self._unanswered, self._ready = 0, 0
        self._changed = Condition()
        self._failure: BaseException | None = None
        self._said: set[str] = set()
        self._states: dict[int, Message] = {}
        self._state: Message = {}
        kind, submit = (
            (_LockstepChannel, self._asked.extend)
            if self._in_turns
            else (_EnvChannel, self._submit)
        )
        self._channels = [
            kind(
                i,
                CommandState(config, self._teller(i), can_wait, job.run.path, self.assignments),
                submit,
            )
            for i in range(config.environment.num_envs)
        ]

    def give(self, command: Message) -> None:
        """An order for every robot, confirmed by an event as one robot's is."""
        refusal = None
        for channel in self._channels:
            is_taken = channel.number > 0 and command["order"] == "tickets"
            try:
                channel.commands.give({"order": "heartbeat"} if is_taken else command)
            except SmoothRLError as error:
                refusal = str(error)
        if "id" in command:
            self._emit({"ack": command["id"], "refusal": refusal})
        with self._changed:
            self._changed.notify_all()

    def run(self, parts: Parts, between: Callable[[], bool]) -> None:
        """Until a robot's orders end it, or `between`, which is called while none has a turn."""
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(parts.open_env(self._job.config)) for _ in self._channels]
            threads = [
                threading.Thread(target=self._work, args=pair, daemon=True)
                for pair in zip(self._channels, envs, strict=True)
            ]
            for thread in threads:
                thread.start()
            stack.callback(self._dismiss, threads)
            while not (self._round(between) if self._in_turns else self._watch(between)):
                if self._failure:
                    raise self._failure

    def _round(self, between: Callable[[], bool]) -> bool:
        """Every robot runs up to its request. While the batch is computed, those that can go on."""
        channels = [channel for channel in self._channels if isinstance(channel, _LockstepChannel)]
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
            if not (asked or is_over or self.assignments):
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
            emit = self._teller(channel.number)
            context = RobotContext(
                channel.clock, channel, None, emit, channel.commands, channel.number, channel.idle
            )
            run_robot(self._job, env, context)
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            channel.is_finished = True
            if isinstance(channel, _LockstepChannel):
                channel.can_go_on = False
                channel.back.release()

    def _dismiss(self, threads: list[threading.Thread]) -> None:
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
            request["name"] = f"{self._job.robot}/{request['seat']}"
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
                    self._channels[reply["seat"]].replies.put(decode(encode(reply)))
            self._changed.notify_all()

    def _teller(self, number: int) -> Callable[[Message], None]:
        def tell(event: Message) -> None:
            with self._changed:
                if (told := self._as_one(number, event)) is None:
                    return
            self._emit(told)

        return tell

    def _as_one(self, number: int, event: Message) -> Message | None:
        """The crew speaks as one robot: it is ready once all are, and halted once any is."""
        if "spec" in event:
            self._ready += 1
            return event if self._ready == len(self._channels) else None
        if "state" in event:
            self._states[number] = event
            ranks = ("idle", "paused", "starting", "running", "pausing", "halted", "estopped")
            before, self._state = (
                self._state,
                max(self._states.values(), key=lambda s: ranks.index(s["state"])),
            )
            return self._state if self._state != before else None
        if "warning" in event:
            is_new = event["warning"] not in self._said
            self._said.add(event["warning"])
            return event if is_new else None
        is_echo = number > 0 and event.get("alert", "").startswith("emergency stop")
        return None if is_echo else event
