"""A base that runs in a server: waiting for it, deadlines and reconnection, in any protocol."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import InputError, OtherModel, SmoothRLError, Unavailable
from smoothrl.core.memory import keep_heap
from smoothrl.core.protocols import Message
from smoothrl.core.waiting import backoff
from smoothrl.perception.observation import Observation
from smoothrl.policies.query import Query
from smoothrl.records import changes
from smoothrl.records.declarations import declarations
from smoothrl.transport.codec import ENVELOPE

SERVER = f"{ENVELOPE}.server"  # in a result: which one answered, where there are several

_HANDSHAKE_SEC = 10.0  # for one attempt to connect
_MOST_REPEATS = 2  # of a request that loses the connection


class Greeting(NamedTuple):
    """What a server says of itself when it is connected to."""

    metadata: Message
    identity: Message  # of the base behind it, as far as it tells

    @property
    def described(self) -> Message:
        declared = declarations(SimpleNamespace(metadata=self.metadata), "base")
        return declared | {"identity": self.identity}


class ServerBase(ABC):
    """The waiting and reconnecting that all protocols share. A subclass opens and exchanges."""

    can_batch = False  # one request holds several observations
    action_layout = ""  # what the columns of its chunks are, for a person to read

    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        self.url = self._address(model.path)
        self._model = model
        self._timeouts = timeouts
        self._say = say
        self.reconnections = [0]  # which its clones share
        keep_heap()
        try:
            self._greeting = self._connect(time.monotonic() + model.connect_timeout_sec, True)
        except Unavailable as error:
            raise InputError(
                f"{error}, after {model.connect_timeout_sec:g} s (model.connect_timeout_sec); "
                "start the server, or correct the address"
            ) from None
        self.metadata, self.identity = self._greeting

    def infer(self, obs: Observation, query: Query | None = None) -> Message:
        """Raises Unavailable if no answer comes in time. The next call tries afresh."""
        return self._call([obs], query or Query(obs))[0]

    @abstractmethod
    def infer_at_once(
        self, asked: list[tuple[Observation, Query]]
    ) -> list[Message | SmoothRLError]:
        """So that the server can answer them in one batch."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def _is_open(self) -> bool: ...

    @abstractmethod
    def _address(self, path: str) -> str: ...

    @abstractmethod
    def _open(self, handshake_sec: float, greeting_sec: float) -> Greeting:
        """One attempt. Raises Unavailable where trying again may help."""

    @abstractmethod
    def _exchange(self, batch: list[Observation], query: Query, until: float) -> list[Message]:
        """Raises TimeoutError, or another OSError if the connection is lost."""

    def _abandon(self) -> None:
        """After a time-out. Without ids, the late reply would pass for the next one's."""
        self.close()

    def _call(self, batch: list[Observation], query: Query) -> list[Message]:
        return self._ask(batch, query, self._patience_sec(query))

    def _patience_sec(self, query: Query) -> float:
        timeouts = self._timeouts
        return timeouts.first_chunk_timeout_sec if query.patient else timeouts.sample_timeout_sec

    def _ask(self, batch: list[Observation], query: Query, wait_sec: float) -> list[Message]:
        until = time.monotonic() + wait_sec
        for attempt in itertools.count():
            try:
                if not self._is_open:
                    self._reconnect(until, query.patient)
                return self._exchange(batch, query, until)
            except TimeoutError:
                self._abandon()
                raise Unavailable(f"{self.url} did not answer within {wait_sec:g} s") from None
            except OSError:
                self.close()
                # A moving robot has a newer observation by now. And it may be this request that
                # brings the server down, so it is not repeated for ever.
                if not query.patient or attempt == _MOST_REPEATS:
                    raise Unavailable(f"lost the connection to {self.url}") from None
        raise AssertionError

    def _reconnect(self, until: float, patient: bool) -> None:
        greeting = self._connect(until, patient)
        if change := changes.in_declarations(self._greeting.described, greeting.described):
            self.close()
            raise OtherModel(f"{self.url} came back with another model: {change}")
        self.reconnections[0] += 1

    def _connect(self, until: float, patient: bool) -> Greeting:
        """Once the server is there and its model has loaded."""
        for attempt, pause_sec in enumerate(backoff(0.05, 1.0)):
            left_sec = max(0.1, until - time.monotonic())
            try:
                greeting_sec = self._timeouts.first_chunk_timeout_sec if patient else left_sec
                return self._open(min(left_sec, _HANDSHAKE_SEC), greeting_sec)
            except SmoothRLError as error:
                self.close()
                is_late = time.monotonic() + pause_sec > until
                if not (isinstance(error, Unavailable) and patient) or is_late:
                    raise
                if attempt == 0:
                    self._say(f"{error}; waiting up to {left_sec:.0f} s for the server")
                time.sleep(pause_sec)
        raise AssertionError
