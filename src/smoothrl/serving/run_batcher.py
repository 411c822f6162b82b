"""Batches for the many robots of one run."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from smoothrl.core.waiting import Condition
from smoothrl.records.inference import InferenceReply, InferenceRequest
from smoothrl.serving.inference import InferenceRole

# Takes the replies, or the error that ends the run.
Deliver = Callable[[list[InferenceReply] | BaseException], None]

_GAP = 0.15  # of a batch's time: the longest wait for the next request
_LONGEST = 0.5  # of a batch's time: the longest wait in all
_GROWTH_SEC = 0.05  # a first call is slow, so a batch's time may only double, and grow by this


@dataclass
class _Group:
    requests: list[InferenceRequest]
    deliver: Deliver


class RunBatcher:
    """Robots that wait for their answers would split into batches that take turns.

    So while all who have asked are at rest, the others get a moment to ask too.
    """

    def __init__(self, role: InferenceRole, robots: int = 0) -> None:
        self.robots = robots
        self._role = role
        self._changed = Condition()
        self._groups: list[_Group] = []
        self._batch_sec = 0.0
        self._is_closed = False
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, requests: list[InferenceRequest], deliver: Deliver) -> None:
        with self._changed:
            self._groups.append(_Group(requests, deliver))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _work(self) -> None:
        while groups := self._take():
            requests = [request for group in groups for request in group.requests]
            started = time.monotonic()
            try:
                replies = iter(self._role.handle_many(requests))
            except BaseException as error:
                for group in groups:
                    group.deliver(error)
                continue
            took_sec = time.monotonic() - started
            self._batch_sec = min(took_sec, 2 * self._batch_sec + _GROWTH_SEC)
            for group in groups:
                group.deliver(list(islice(replies, len(group.requests))))

    def _take(self) -> list[_Group]:
        with self._changed:
            self._changed.wait_for(lambda: self._groups or self._is_closed)
            until = time.monotonic() + _LONGEST * self._batch_sec
            while self._may_wait():
                wait_sec = min(_GAP * self._batch_sec, until - time.monotonic())
                if not self._changed.wait(wait_sec):
                    break
            groups = self._groups
            self._groups = []
            return groups

    def _may_wait(self) -> bool:
        requests = [request for group in self._groups for request in group.requests]
        return 0 < len(requests) < self.robots and all(each.is_patient for each in requests)
