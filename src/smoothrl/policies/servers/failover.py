"""Several servers of one model, each standing in for the others."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import RequestError, Unavailable
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import redact
from smoothrl.perception.observation import Observation
from smoothrl.policies.query import Query
from smoothrl.policies.servers.groot import GrootBase
from smoothrl.policies.servers.openpi import RemoteBase
from smoothrl.policies.servers.server import SERVER, Greeting, ServerBase

_LEAST_SEC = 0.25  # that any server is given to answer
_PAUSE_SEC = 0.1  # once every server has failed, before the next round
_DIAL_SEC = 2.0  # for one server to accept a connection, before the next is tried


class Failover(ServerBase):
    """It stays with a server for as long as that answers, and then asks the next the same."""

    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        self._urls = [self._address(url) for url in (model.path, *model.standby)]
        self._has_started = False
        self._has_answered = False
        super().__init__(model, timeouts, say)
        self._has_started = True

    def _call(self, batch: list[Observation], query: Query) -> list[Message]:
        count = len(self._urls)
        until = time.monotonic() + self._patience_sec(query)
        for turn in itertools.count():
            # Each round waits twice as long, in case all of them are merely slow.
            wait_sec = self._turn_sec(query) * 2 ** min(turn // count, 10)
            try:
                left_sec = max(_LEAST_SEC, until - time.monotonic())
                results = self._ask(batch, replace(query, patient=False), min(wait_sec, left_sec))
                self._has_answered = True
                return [{**result, SERVER: redact(self.url)} for result in results]
            except (Unavailable, RequestError) as error:
                if isinstance(error, RequestError) and not self._has_answered:
                    raise
                self._move_on()
                if turn == 0:
                    self._say(f"{error}; failing over to {self.url}")
                if (turn + 1) % count == 0:
                    if not query.patient or time.monotonic() > until:
                        raise
                    time.sleep(_PAUSE_SEC)
        raise AssertionError

    def _turn_sec(self, query: Query) -> float:
        if not self._has_answered:  # a first call may take a minute
            return self._patience_sec(query) / len(self._urls)
        if query.deadline_ms and not self._model.failover_sec:
            return max(_LEAST_SEC, 2 * query.deadline_ms / 1000)
        return self._model.failover_sec or self._timeouts.sample_timeout_sec

    def _move_on(self) -> None:
        self.close()
        self.url = self._urls[(self._urls.index(self.url) + 1) % len(self._urls)]

    def _connect(self, until: float, patient: bool) -> Greeting:
        """At the start, any of them will do."""
        for turn in itertools.count(1):
            try:
                return super()._connect(min(until, time.monotonic() + _DIAL_SEC), False)
            except Unavailable as error:
                if self._has_started or (turn >= len(self._urls) and time.monotonic() > until):
                    raise
                self._move_on()
                if turn == 1:
                    self._say(f"{error}; trying model.standby too")
                if turn >= len(self._urls):
                    time.sleep(_PAUSE_SEC)
        raise AssertionError


class RemoteFailover(Failover, RemoteBase):
    """Of openpi servers, or of ours."""


class GrootFailover(Failover, GrootBase):
    """Of GR00T servers, which may be of different releases."""
