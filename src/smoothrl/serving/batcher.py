"""A bounded queue of requests, from which workers take the batch that meets the most deadlines."""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from smoothrl.core.errors import RequestError, SmoothRLError, describe
from smoothrl.core.waiting import Condition
from smoothrl.perception.observation import forms_of
from smoothrl.policies.pipeline import Outcome
from smoothrl.policies.query import Query
from smoothrl.transport.prometheus import Metric

_DEFAULT_DEADLINE_MS = 200.0  # for a client that states none
_COMPANY_SEC = 0.03  # for the rest of the requests that a client has sent together


class Model(Protocol):
    """What a worker calls: a pipeline, or a run folder with its head."""

    can_batch: bool

    def infer(self, queries: Sequence[Query]) -> list[Outcome]: ...


@dataclass(eq=False)
class QueuedRequest:
    """`done` is called once, from any thread, unless the robot withdraws first."""

    robot: Hashable
    query: Query
    done: Callable[[Outcome], None]
    due: float = field(init=False)
    queued_at: float = field(default_factory=time.monotonic, init=False)
    kind: Hashable = field(init=False)  # only requests of one kind share a batch

    def __post_init__(self) -> None:
        stated = self.query.deadline_ms
        self.due = time.monotonic() + (_DEFAULT_DEADLINE_MS if stated is None else stated) / 1000
        forms = forms_of(self.query.observation)
        self.kind = tuple(item for item in forms.items() if item[0] != "prompt")


class Batcher:
    """Holds at most one request of each robot, and learns how long each size of batch takes."""

    def __init__(self, queue_size: int, max_batch: int) -> None:
        self._queue_size = queue_size
        self._max_batch = max_batch
        self._queue: dict[Hashable, QueuedRequest] = {}
        self._changed = Condition()
        self._durations: dict[int, float] = {}  # seconds, by batch size
        self._recent: deque[tuple[float, int]] = deque(maxlen=1000)  # of requests: seconds, batch
        self._answered = 0
        self._failed = 0

    def metrics(self) -> list[Metric]:
        with self._changed:
            seconds, sizes = np.reshape(self._recent, (-1, 2)).T
        shares = ("0.5", "0.99") if len(seconds) else ()
        quantiles = {share: float(np.quantile(seconds, float(share))) for share in shares}
        return [
            Metric("queue_depth", "Requests that wait for a worker.", len(self)),
            Metric("inference_seconds", "From the queue to the answer.", quantiles),
            Metric(
                "batch_size",
                "The mean size of the batch that a request was in.",
                sizes.sum() / max(1, len(sizes)),
            ),
            Metric("requests_total", "That reached the model.", self._answered),
            Metric("failed_requests_total", "Of those.", self._failed),
        ]

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, requests: Sequence[QueuedRequest]) -> None:
        """All of them or none. A robot's newer request takes the place of its older one."""
        with self._changed:
            older = [self._queue[t.robot] for t in requests if t.robot in self._queue]
            if len(self._queue) - len(older) + len(requests) > self._queue_size:
                raise RequestError(
                    f"the queue is full ({self._queue_size} requests); try again, or raise "
                    "--queue-size or --workers",
                    429,
                )
            for queued in requests:
                if replaced := self._queue.get(queued.robot):
                    queued.query.first |= replaced.query.first
                    queued.due = min(queued.due, replaced.due)  # or an eager robot is never served
                self._queue[queued.robot] = queued
            self._changed.notify(len(requests))
        for queued in older:
            queued.done(RequestError("a newer request from this robot replaced it", 409))

    def withdraw(self, robot: Hashable) -> None:
        with self._changed:
            self._queue.pop(robot, None)

    def work(self, model: Model) -> None:
        """A worker's thread, for ever. Each worker has a model of its own."""
        self.work_once(model, timed=False)  # a first call is slow for reasons that do not last
        while True:
            self.work_once(model)

    def work_once(self, model: Model, timed: bool = True) -> None:
        batch = self._take(self._max_batch if model.can_batch else 1)
        started = time.monotonic()
        try:
            outcomes = model.infer([queued.query for queued in batch])
        except BaseException as error:  # a worker must outlive anything, even a base's sys.exit
            outcomes = [SmoothRLError(f"the model failed: {describe(error)}") for _ in batch]
        if timed and not any(isinstance(outcome, SmoothRLError) for outcome in outcomes):
            took = time.monotonic() - started
            with self._changed:
                self._durations[len(batch)] = (self._durations.get(len(batch), took) + took) / 2
        with self._changed:
            self._recent.extend((time.monotonic() - t.queued_at, len(batch)) for t in batch)
            self._answered += len(batch)
            self._failed += sum(isinstance(outcome, SmoothRLError) for outcome in outcomes)
        for queued, outcome in zip(batch, outcomes, strict=True):
            queued.done(outcome)

    def _take(self, limit: int) -> list[QueuedRequest]:
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._queue)
                company = min(limit, max(t.query.company for t in self._queue.values()))
                self._changed.wait_for(lambda: len(self._queue) >= company, _COMPANY_SEC)  # noqa: B023
                if self._queue:
                    break
            waiting = sorted(self._queue.values(), key=lambda queued: queued.due)
            batch = [queued for queued in waiting if queued.kind == waiting[0].kind][:limit]
            now = time.monotonic()
            del batch[best_size([queued.due - now for queued in batch], self._durations) :]
            for queued in batch:
                del self._queue[queued.robot]
            return batch


def best_size(slack: Sequence[float], durations: dict[int, float]) -> int:
    """How many to take of these requests, in order of deadline, if the rest go in the next batch.

    The size that leaves the fewest late, and the largest of those.
    """
    count = len(slack)
    if count == 1 or not durations:
        return count
    sizes = sorted(durations)
    takes = np.interp(range(count + 1), sizes, [durations[size] for size in sizes])

    def late(size: int) -> int:
        in_first = bisect_left(slack, takes[size], 0, size)
        return in_first + bisect_left(slack, takes[size] + takes[count - size], size) - size

    return min(range(count, 0, -1), key=late)
