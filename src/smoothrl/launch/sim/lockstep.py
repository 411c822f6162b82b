"""Robots on the virtual clock, which take turns in one thread, in an order that always repeats.

Each runs the one control loop as a coroutine. It gives way where it waits for something that is
done for all of them at once: the base's chunks, or a vector environment's step.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from greenlet import greenlet

from smoothrl.core.protocols import Message
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.sim.env_channel import EnvChannel, Submit
from smoothrl.launch.vector_env import VectorBatch
from smoothrl.records.inference import InferenceRequest
from smoothrl.run.commands import CommandState

# After `sending` it can go on at once, since its next frames run while its chunk is computed.
# After `asking`, it needs the reply first.
Wait = Literal["sending", "asking", "reply", "assignment", "env"]


class LockstepChannel(EnvChannel):
    """One robot's coroutine, which gives up its turn wherever it would wait."""

    def __init__(self, number: int, commands: CommandState, submit: Submit) -> None:
        super().__init__(number, commands, submit)
        self.clock = VirtualClock()
        self.waits_for: Wait = "assignment"
        self._is_asking = False
        self._is_at_rest = False
        self._is_ending = False
        self._coroutine = greenlet()
        self._scheduler = greenlet.getcurrent()

    def start(self, work: Callable[[], None]) -> None:
        """It begins at its first turn."""
        self._coroutine = greenlet(work)
        self._scheduler = greenlet.getcurrent()

    @property
    def is_answered(self) -> bool:
        return self.waits_for == "reply" and not self.replies.empty()

    def take_turn(self) -> None:
        if not self._coroutine.dead:
            self._coroutine.switch()
        if self._coroutine.dead:
            self.waits_for = "assignment"

    def finish(self) -> None:
        """Once its commands have ended it. It waits for nothing any more."""
        self._is_ending = True
        if self._coroutine:  # which is true from its start to its end
            self._coroutine.switch()

    def _ask(self, request: InferenceRequest) -> None:
        super()._ask(request)
        self._is_asking = True
        self._is_at_rest = request.at_rest
        if not self._is_at_rest:
            self._wait("sending")

    def receive(self, until_ns: int | None = None) -> Message | None:
        while self._is_asking and not self.commands.urgent:
            self._wait("asking" if self._is_at_rest else "reply")
            if not self.replies.empty():
                self._is_asking = False
                return self.replies.get()
        return None

    def idle(self) -> None:
        self._wait("assignment")
        self.commands.wait(0)

    def wait_for_batch(self, kind: Wait) -> None:
        self._wait(kind)
        if self._is_ending:
            self.commands.check()

    def _wait(self, kind: Wait) -> None:
        self.waits_for = kind
        if not self._is_ending:
            self._scheduler.switch()


class Lockstep:
    """Gives the robots their turns, and steps their vector environment, if they share one."""

    def __init__(self, channels: Sequence[LockstepChannel], vector: VectorBatch | None) -> None:
        self._channels = channels
        self._vector = vector

    def run(self, *waits: Wait) -> None:
        """Those that wait for one of these go on, until no batch but the base's can help any."""
        ready: Iterable[int] = [c.number for c in self._channels if c.waits_for in waits]
        while ready:
            for number in ready:
                self._channels[number].take_turn()
            ready = self._step()
            if not ready and "reply" in waits:  # no batch is under way then, so this is repeatable
                ready = [c.number for c in self._channels if c.is_answered]

    def _step(self) -> list[int]:
        if not self._vector:
            return []
        waits = {channel.waits_for for channel in self._channels}
        if "reply" in waits:  # an episode that began now would ask the base alone
            return []
        return self._vector.run(is_held="sending" in waits or "asking" in waits)
