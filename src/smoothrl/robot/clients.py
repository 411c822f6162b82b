"""The robot's end of its channel to inference."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from smoothrl.config.schema import LatencyConfig, TimingConfig
from smoothrl.control.scheduler import Request
from smoothrl.core import seeds
from smoothrl.core.protocols import Array, Clock, Message, RestartableChannel
from smoothrl.core.timing import MILLISECOND_NS

_SENT = ("observation", "committed", "legal", "at_rest", "probe", "candidates")  # of a Call


@dataclass
class Call:
    """A request, what was observed for it, and in time its answer."""

    request: Request
    observation: dict[str, Any]
    committed: Array | None  # the request's, as the safety filter will let them through
    asked_ns: int
    at_rest: bool = False  # the robot waits for it
    probe: bool = False  # its answer says what the base is like
    legal: Any = None  # a discrete robot's mask
    candidates: int = 1
    history: list[dict[str, Any]] = field(default_factory=list)
    answer: Message = field(default_factory=dict)
    answered_ns: int = 0


class InferenceClient:
    """One request at a time, and the newest wins. A simulated latency holds each reply back."""

    def __init__(
        self, channel: RestartableChannel, clock: Clock, timing: TimingConfig, about: Message
    ) -> None:
        """`about` goes with every request: what the `robot` declares, and its action `space`."""
        self.about = about
        self._channel = channel
        self._clock = clock
        self._timing = timing
        self._in_flight: Call | None = None
        self._waiting: Call | None = None
        self.begin(0)

    def begin(self, seed: int, noise_scale: float | None = None) -> None:
        """Start an episode's random streams: the latency's, and on the virtual clock the base's."""
        self._noise = {} if noise_scale is None else {"noise_scale": noise_scale}
        self._rng = seeds.generator(seed, "latency")
        self._seed = seed if self._timing.clock == "virtual" else None

    def is_ready(self) -> bool:
        """Whether the base's role is there, taking up with its successor if it was restarted."""
        while not self._channel.is_up and self._channel.renew():
            self._in_flight = self._waiting = None
        return self._channel.is_up

    def ask(self, call: Call) -> None:
        self._waiting = call
        self._send_if_free()

    def cancel(self) -> None:
        """Drop a request that has not left yet. One in flight is still answered."""
        self._waiting = None

    def collect(self, until_ns: int) -> None:
        """Take a reply off the channel. It is not looked for before its simulated time."""
        call = self._in_flight
        if call is None or call.answered_ns > until_ns:
            return
        while not call.answer and (reply := self._channel.receive(until_ns)):
            if reply["id"] == call.request.id:
                call.answer = reply
                call.answered_ns = max(call.answered_ns, self._clock.now_ns())

    def receive(self, until_ns: int) -> Call | None:
        """The next answered call, or None at the deadline."""
        self.collect(until_ns)
        call = self._in_flight
        if call is None or not call.answer or call.answered_ns > until_ns:
            self._clock.sleep_until(until_ns)
            return None
        self._clock.sleep_until(call.answered_ns)
        self._in_flight = None
        self._send_if_free()
        return call

    def _send_if_free(self) -> None:
        if self._in_flight or not (call := self._waiting):
            return
        self._in_flight, self._waiting = call, None
        call.answered_ns = self._clock.now_ns() + self._simulated_latency_ns()
        request = {name: getattr(call, name) for name in _SENT}
        request |= {"history": call.history} if call.history else {}
        request |= self._noise
        self._channel.send(request | {"id": call.request.id, "seed": self._seed} | self.about)

    def _simulated_latency_ns(self) -> int:
        if self._timing.latency_ms:
            return round(draw_ms(self._timing.latency_ms, self._rng) * MILLISECOND_NS)
        if self._timing.clock == "virtual":  # on time, to the nanosecond
            return self._timing.frames.duration_ns(self._timing.budget)
        return 0


def draw_ms(latency: LatencyConfig, rng: np.random.Generator) -> float:
    if latency.mean is None:
        drawn = rng.uniform(latency.low or 0, latency.high or 0)
    elif latency.std:
        variance = math.log1p((latency.std / latency.mean) ** 2)
        drawn = rng.lognormal(math.log(latency.mean) - variance / 2, math.sqrt(variance))
    else:
        drawn = latency.mean
    return drawn + (rng.uniform(0, latency.spike) if rng.random() < latency.spike_rate else 0)
