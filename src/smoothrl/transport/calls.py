"""Calls from several threads over one channel, each answered under its own number."""

import itertools
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from smoothrl.core import errors
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.records.schema import Schema
from smoothrl.transport.websocket import SocketChannel

_KINDS = (errors.DiskFull, errors.InputError)


def failure(number: object, error: errors.SmoothRLError) -> Message:
    """The answer that raises this error in the caller."""
    kind = next((kind.__name__ for kind in _KINDS if isinstance(error, kind)), None)
    return {"id": number, "failure": str(error), "kind": kind}


class Caller:
    """A message that answers no call goes to `on_message`. A long silence closes the channel."""

    def __init__(
        self,
        channel: SocketChannel,
        on_message: Callable[[Message], None],
        silence_sec: float,
        schemas: Mapping[str, tuple[Schema, Schema]],
    ) -> None:
        """`schemas` has the request's and the reply's for each call."""
        self._schemas = schemas
        self._channel, self._on_message, self._silence_sec = channel, on_message, silence_sec
        self._numbers, self._guard = itertools.count(), threading.Lock()
        self._waiting: dict[int, Future[Message]] = {}
        self._lost: str | None = None
        self.heard_at = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, name: str, /, **arguments: object) -> Message:
        """Raises ChannelClosed, or what the other side raised."""
        with self._guard:
            if self._lost:
                raise errors.ChannelClosed(self._lost)
            number = next(self._numbers)
            answer = self._waiting[number] = Future()
        self._channel.send({"call": name, "id": number, **self._schemas[name][0].write(arguments)})
        if "failure" in (reply := answer.result()):
            kind = next((k for k in _KINDS if k.__name__ == reply["kind"]), errors.SmoothRLError)
            raise kind(reply["failure"])
        return self._schemas[name][1].read(reply)

    def close(self) -> None:
        self._channel.close(flush_sec=0)

    def _listen(self) -> None:
        reason = f"nothing was heard for {self._silence_sec:g} s (fleet.silence_sec)"
        silence_ns = round(self._silence_sec * SECOND_NS)
        try:
            while message := self._channel.receive(time.monotonic_ns() + silence_ns):
                self.heard_at = time.monotonic()
                if "id" not in message:
                    self._on_message(message)
                elif answer := self._waiting.pop(message["id"], None):
                    answer.set_result(message)
        except errors.SmoothRLError as error:
            reason = str(error)
        finally:
            with self._guard:
                self._lost = reason
                for answer in self._waiting.values():
                    answer.set_exception(errors.ChannelClosed(reason))
            self.close()
