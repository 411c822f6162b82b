"""The robot's end of its channel to inference."""

from dataclasses import dataclass, field
from typing import Any

from smoothrl.control.answers import fault_in
from smoothrl.control.scheduler import Request
from smoothrl.core import seeds
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Clock, Message, RestartableChannel
from smoothrl.perception.observation import Observation
from smoothrl.records.actions import ActionSpace
from smoothrl.records.inference import Answer, BaseDescription, InferenceReply, InferenceRequest
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.latency import Latency


@dataclass(eq=False, repr=False)
class Call:
    """A request, what was observed for it, and in time its reply."""

    request: Request
    observation: Observation
    committed: Array | None  # the request's, as the safety filter will let them through
    asked_ns: int
    at_rest: bool = False  # the robot waits for it
    probe: bool = False  # its reply says what the base is like
    legal: Any = None  # a discrete robot's mask
    candidates: int = 1
    history: list[Observation] = field(default_factory=list)
    is_answered: bool = False
    answered_ns: int = 0  # until then, the soonest that it may be
    reply: InferenceReply = field(init=False)  # once it is answered

    @property
    def latency_ns(self) -> int:
        return self.answered_ns - self.asked_ns

    @property
    def answer(self) -> Answer:
        """For a caller that cannot do without one, as at the start. An error is bad input there."""
        if self.reply.answer is None:
            raise InputError(self.reply.error)
        return self.reply.answer

    @property
    def about(self) -> BaseDescription:
        """Of a probe, or of the first call in a new session of the base."""
        if self.reply.about is None:
            raise InputError(self.reply.error)
        return self.reply.about

    def fault(self, spec: HeadSpec) -> str | None:
        """Why its chunk must not run, if it must not."""
        if self.reply.answer is None:
            return self.reply.error
        return fault_in(self.reply.answer, self.observation, spec)


class InferenceClient:
    """One request at a time, and the newest wins. A simulated latency holds each reply back."""

    def __init__(
        self,
        channel: RestartableChannel,
        clock: Clock,
        latency: Latency,
        robot: Message,
        space: ActionSpace,
    ) -> None:
        self.latency = latency
        self.robot = robot  # what it declares, which goes with every request
        self.checked: str | None = None  # the base's session that has been checked
        self._space = space.record()
        self._channel = channel
        self._clock = clock
        self._in_flight: Call | None = None
        self._waiting: Call | None = None
        self.begin(0)

    def begin(self, seed: int, noise_scale: float = 1.0) -> None:
        """Start an episode's random streams: the latency's, and on the virtual clock the base's."""
        self._noise_scale = noise_scale
        self._rng = seeds.generator(seed, "latency")
        self._seed = None if self._clock.is_real_time else seed

    def is_ready(self) -> bool:
        """Whether the base's role is there, taking up with its successor if it was restarted."""
        while not self._channel.is_up and self._channel.renew():
            self._in_flight = None
            self._waiting = None
        return self._channel.is_up

    def ask(self, call: Call) -> None:
        self._waiting = call
        self._send_if_free()

    def cancel(self) -> None:
        """Drop a request that has not left yet. One in flight is still answered."""
        self._waiting = None

    def collect(self) -> None:
        """Note a reply that has come by now, so that its latency is not rounded up."""
        self._collect(self._clock.now_ns())

    def receive(self, until_ns: int) -> Call | None:
        """The next answered call, or None at the deadline."""
        self._collect(until_ns)
        call = self._in_flight
        if call is None or not call.is_answered or call.answered_ns > until_ns:
            self._clock.sleep_until(until_ns)
            return None
        self._clock.sleep_until(call.answered_ns)
        self._in_flight = None
        self._send_if_free()
        return call

    def _collect(self, until_ns: int) -> None:
        """Take a reply off the channel. It is not looked for before its simulated time."""
        call = self._in_flight
        if call is None or call.is_answered or call.answered_ns > until_ns:
            return
        while message := self._channel.receive(until_ns):
            reply = InferenceReply.read(message)
            if reply.id == call.request.id:
                call.reply = reply
                call.is_answered = True
                call.answered_ns = max(call.answered_ns, self._clock.now_ns())
                return

    def _send_if_free(self) -> None:
        call = self._waiting
        if call is None or self._in_flight:
            return
        self._in_flight = call
        self._waiting = None
        call.answered_ns = self._clock.now_ns() + self.latency.draw_ns(self._rng)
        request = InferenceRequest(
            id=call.request.id,
            observation=call.observation,
            committed=call.committed,
            robot=self.robot,
            space=self._space,
            history=call.history,
            legal=call.legal,
            candidates=call.candidates,
            noise_scale=self._noise_scale,
            seed=self._seed,
            at_rest=call.at_rest,
            is_real_time=self._clock.is_real_time,
            probe=call.probe,
            checked=self.checked,
        )
        self._channel.send(request.record())
