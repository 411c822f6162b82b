"""Many simulations in one process. Each has the one control loop, in a thread of its own."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from smoothrl.core.errors import SafetyStop, SmoothRLError
from smoothrl.core.interfaces import Clock, Message
from smoothrl.core.ticket import Ticket
from smoothrl.core.timing import SECOND_NS, VirtualClock, WallClock
from smoothrl.core.waiting import Condition, Semaphore
from smoothrl.launch.parts import Parts
from smoothrl.robot.driver import Env
from smoothrl.robot.job import Job, Surroundings
from smoothrl.robot.orders import Orders
from smoothrl.robot.session import run_robot
from smoothrl.robot.watchdog import STOP_SEC
from smoothrl.serve.gatherer import Deliver
from smoothrl.wire.codec import decode, encode

_POLL_SEC = 0.05


class Inference(Protocol):
    def submit(self, requests: list[Message], deliver: Deliver) -> None: ...


class _Seat:
    """One robot's line to inference, on the wall clock."""

    is_up = True

    def __init__(self, number: int, orders: Orders, submit: Callable[[list[Message]], None]):
        self.number, self.orders, self._submit = number, orders, submit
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
        self.orders.wait()


class _TurnSeat(_Seat):
    """On the virtual clock one robot runs at a time, in a fixed order, so that a run repeats."""

    def __init__(self, number: int, orders: Orders, submit: Callable[[list[Message]], None]):
        super().__init__(number, orders, submit)
        self.clock = VirtualClock()
        self.turn, self.back = Semaphore(0), Semaphore(0)
        self.can_go_on = self.is_free = self._is_asking = False

    def send(self, message: Message) -> None:
        super().send(message)
        self._is_asking = True
        if not message["at_rest"]:  # its next frames run while the batch is computed
            self._pass(can_go_on=True)

    def receive(self, until_ns: int | None = None) -> Message | None:
        while self._is_asking and not self.orders.urgent:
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


class Crew:
    def __init__(
        self, job: Job, inference: Inference, emit: Callable[[Message], None], can_wait: bool
    ) -> None:
        config = job.config
        self._job, self._inference, self._emit = job, inference, emit
        self._in_turns = config.timing.clock == "virtual"
        self.tickets: deque[Ticket] = deque()
        self._asked: list[Message] = []
        self._unanswered, self._ready = 0, 0
        self._changed = Condition()
        self._failure: BaseException | None = None
        self._said: set[str] = set()
        self._states: dict[int, Message] = {}
        self._state: Message = {}
        kind, submit = (_TurnSeat, self._asked.extend) if self._in_turns else (_Seat, self._submit)
        self._seats = [
            kind(i, Orders(config, self._teller(i), can_wait, job.run.path, self.tickets), submit)
            for i in range(config.environment.num_envs)
        ]

    def give(self, order: Message) -> None:
        """An order for every robot, confirmed by an event as one robot's is."""
        refusal = None
        for seat in self._seats:
            is_taken = seat.number > 0 and order["order"] == "tickets"
            try:
                seat.orders.give({"order": "heartbeat"} if is_taken else order)
            except SmoothRLError as error:
                refusal = str(error)
        if "id" in order:
            self._emit({"ack": order["id"], "refusal": refusal})
        with self._changed:
            self._changed.notify_all()

    def run(self, parts: Parts, between: Callable[[], bool]) -> None:
        """Until a robot's orders end it, or `between`, which is called while none has a turn."""
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(parts.open_env(self._job.config)) for _ in self._seats]
            threads = [
                threading.Thread(target=self._work, args=pair, daemon=True)
                for pair in zip(self._seats, envs, strict=True)
            ]
            for thread in threads:
                thread.start()
            stack.callback(self._dismiss, threads)
            while not (self._round(between) if self._in_turns else self._watch(between)):
                if self._failure:
                    raise self._failure

    def _round(self, between: Callable[[], bool]) -> bool:
        """Every robot runs up to its request. While the batch is computed, those that can go on."""
        seats = [seat for seat in self._seats if isinstance(seat, _TurnSeat)]
        for seat in seats:
            self._give_turn(seat)
        asked, self._asked[:] = self._asked[:], []
        if asked:
            self._submit(asked)
        for seat in seats:
            if seat.can_go_on:
                self._give_turn(seat)
        is_over = not self._failure and between()
        with self._changed:
            if not (asked or is_over or self.tickets):
                self._changed.wait(_POLL_SEC)
            while self._unanswered and not (self._failure or self._seats[0].orders.urgent):
                self._changed.wait(_POLL_SEC)
        return is_over

    def _give_turn(self, seat: _TurnSeat) -> None:
        if not seat.is_finished:
            seat.turn.release()
            seat.back.acquire()

    def _watch(self, between: Callable[[], bool]) -> bool:
        time.sleep(_POLL_SEC)
        for seat in self._seats:
            if hung := seat.orders.hung():
                raise SmoothRLError(hung)
        return between()

    def _work(self, seat: _Seat, env: Env) -> None:
        try:
            if isinstance(seat, _TurnSeat):
                seat.turn.acquire()
            emit = self._teller(seat.number)
            around = Surroundings(seat.clock, seat, None, emit, seat.orders, seat.number, seat.idle)
            run_robot(self._job, env, around)
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            seat.is_finished = True
            if isinstance(seat, _TurnSeat):
                seat.can_go_on = False
                seat.back.release()

    def _dismiss(self, threads: list[threading.Thread]) -> None:
        for seat in self._seats:
            seat.orders.end(SafetyStop("the run has ended"))
            if isinstance(seat, _TurnSeat):
                seat.is_free = True
                seat.turn.release()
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
                    self._seats[reply["seat"]].replies.put(decode(encode(reply)))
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
            return event if self._ready == len(self._seats) else None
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
