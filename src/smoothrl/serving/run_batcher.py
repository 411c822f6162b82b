"""Batches for the many robots of one run."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from smoothrl.core.protocols import Message
from smoothrl.core.waiting import Condition
from smoothrl.serving.inference import InferenceRole

# Takes the replies, each with its request's `env`; or the error that ends the run.
Deliver = Callable[[list[Message] | BaseException], None]

_GAP, _LONGEST = 0.15, 0.5  # shares of a batch's time: between two arrivals, and in all


@dataclass
class _Group:
    requests: list[Message]
    deliver: Deliver


class RunBatcher:
    """Robots that wait for their answers would split into batches that take turns.

    So while all who have asked are at rest, the others get a moment to ask too.
    """

    def __init__(self, role: InferenceRole, robots: int = 0) -> None:
        self.robots = robots
        self._role, self._changed = role, Condition()
        self._groups: list[_Group] = []
        self._batch_sec, self._is_closed = 0.0, False
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, requests: list[Message], deliver: Deliver) -> None:
        with self._changed:
            self._groups.append(_Group(requests, deliver))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _work(self) -> None:
        while groups := self._take():
            requests, started = [r for group in groups for r in group.requests], time.monotonic()
            try:
                replies = iter(self._role.handle_many(requests))
            except BaseException as error:
                for group in groups:
                    group.deliver(error)
                continue
            took_sec = time.monotonic() - started
            self._batch_sec = min(took_sec, 2 * self._batch_sec + 0.05)  # a first call is slow
            for group in groups:
                group.deliver([{**next(replies), "env": r["env"]} for r in group.requests])

    def _take(self) -> list[_Group]:
        with self._changed:
            self._changed.wait_for(lambda: self._groups or self._is_closed)
            until = time.monotonic() + _LONGEST * self._batch_sec
            while self._may_wait() and self._changed.wait(
                min(_GAP * self._batch_sec, until - time.monotonic())
            ):
                pass
            groups, self._groups = self._groups, []
            return groups

    def _may_wait(self) -> bool:
        requests = [request for group in self._groups for request in group.requests]
        return 0 < len(requests) < self.robots and all(map(self._role.is_patient, requests))
