"""The line from one of a process's many robots to inference."""

import queue
import time
from collections.abc import Callable

from smoothrl.core.protocols import Clock, Message
from smoothrl.core.timing import SECOND_NS, WallClock
from smoothrl.records.inference import InferenceRequest
from smoothrl.run.commands import CommandState
from smoothrl.transport.codec import copied

Submit = Callable[[list[InferenceRequest]], None]


class EnvChannel:
    """On the wall clock, where each robot has a thread."""

    is_up = True

    def __init__(self, number: int, commands: CommandState, submit: Submit) -> None:
        self.number = number
        self.commands = commands
        self._submit = submit
        self.replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.clock: Clock = WallClock()

    def send(self, message: Message) -> None:
        request = InferenceRequest.read(copied(message))
        request.env = self.number
        self._ask(request)

    def _ask(self, request: InferenceRequest) -> None:
        self._submit([request])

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
