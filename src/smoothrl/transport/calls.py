"""Typed calls from several threads over one channel, each answered under its own number."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError
from typing_extensions import Self, dataclass_transform, get_original_bases

from smoothrl.core.errors import ChannelClosed, DiskFull, InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.transport.websocket import SocketChannel

# The errors that reach the caller as what they are. Any other is a SmoothRLError there.
_ERRORS: dict[str, type[SmoothRLError]] = {"DiskFull": DiskFull, "InputError": InputError}


@dataclass_transform(frozen_default=True)
class Record:
    """Each subclass is a frozen dataclass, which travels as a map of its fields."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)

    def to_message(self) -> Message:
        message: Message = self._adapter().dump_python(self, warnings=False)
        return message

    @classmethod
    def read(cls, message: Message) -> Self:
        """Checks every field, since another machine sent it. Raises ValueError."""
        try:
            record: Self = cls._adapter().validate_python(message)
        except ValidationError as invalid:
            first = invalid.errors()[0]
            where = ".".join(str(part) for part in (cls.__name__, *first["loc"]))
            raise ValueError(f"{where}: {first['msg']}") from None
        return record

    @classmethod
    @cache
    def _adapter(cls) -> TypeAdapter[Any]:
        return TypeAdapter(cls)


_Reply = TypeVar("_Reply", bound=Record)


class Call(Record, Generic[_Reply]):
    """A request. `class Ask(Call[Grant])` is the call "ask", and a Grant answers it."""

    @classmethod
    def call_name(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def read_reply(cls, message: Message) -> _Reply:
        (base,) = get_original_bases(cls)
        kind: type[_Reply] = get_args(base)[0]
        return kind.read(message)


def failure(number: object, error: SmoothRLError) -> Message:
    """The answer that raises this error in the caller."""
    kind = next((name for name, known in _ERRORS.items() if isinstance(error, known)), None)
    return {"id": number, "failure": str(error), "kind": kind}


class Caller:
    """A message that answers no call goes to `on_push`. A long silence closes the channel."""

    def __init__(
        self, channel: SocketChannel, on_push: Callable[[Message], None], silence_sec: float
    ) -> None:
        self._channel = channel
        self._on_push = on_push
        self._silence_sec = silence_sec
        self._numbers = itertools.count()
        self._guard = threading.Lock()
        self._waiting: dict[int, Future[Message]] = {}
        self._lost: str | None = None  # why the channel has closed
        self.heard_at = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, request: Call[_Reply]) -> _Reply:
        """Raises ChannelClosed, or what the other side raised."""
        answer: Future[Message] = Future()
        with self._guard:
            if self._lost:
                raise ChannelClosed(self._lost)
            number = next(self._numbers)
            self._waiting[number] = answer
        self._channel.send({"call": request.call_name(), "id": number, **request.to_message()})
        reply = answer.result()
        if "failure" in reply:
            raise _ERRORS.get(reply["kind"], SmoothRLError)(reply["failure"])
        return request.read_reply(reply)

    def close(self) -> None:
        self._channel.close(flush_sec=0)

    def _listen(self) -> None:
        reason = f"nothing was heard for {self._silence_sec:g} s (fleet.silence_sec)"
        silence_ns = round(self._silence_sec * SECOND_NS)
        try:
            while message := self._channel.receive(time.monotonic_ns() + silence_ns):
                self.heard_at = time.monotonic()
                if "id" not in message:
                    self._on_push(message)
                elif answer := self._waiting.pop(message["id"], None):
                    answer.set_result(message)
        except SmoothRLError as error:
            reason = str(error)
        finally:
            with self._guard:
                self._lost = reason
                for answer in self._waiting.values():
                    answer.set_exception(ChannelClosed(reason))
            self.close()
