"""What both protocols share: the workers, the queue, and turning an outcome into an answer."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from smoothrl.core.errors import RequestError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Message
from smoothrl.policies.pipeline import Outcome
from smoothrl.policies.query import Query
from smoothrl.serving.batcher import Batcher, QueuedRequest


class Service:
    """Lets the handlers of the event loop await what the worker threads answer."""

    def __init__(self, queue_size: int, max_batch: int, max_bytes: int) -> None:
        self.queue_size = queue_size
        self.max_bytes = max_bytes
        self.batcher = Batcher(queue_size, max_batch)
        self.metadata: Message | None = None  # None while the model loads

    def start(self, models: Sequence[Any], metadata: Message) -> None:
        for model in models:
            threading.Thread(target=self.batcher.work, args=(model,), daemon=True).start()
        self.metadata = metadata

    def submit(self, requests: Sequence[tuple[Hashable, Query]]) -> list["asyncio.Future[Outcome]"]:
        """A future for each (robot, query). Raises at once if they cannot be queued."""
        if self.metadata is None:
            raise RequestError("the model is still loading; wait for /health", 503)
        futures = [asyncio.get_running_loop().create_future() for _ in requests]
        queued = [
            QueuedRequest(robot, query, _resolver(future))
            for (robot, query), future in zip(requests, futures, strict=True)
        ]
        self.batcher.submit(queued)
        return futures


def _resolver(future: "asyncio.Future[Outcome]") -> Callable[[Outcome], None]:
    def settle(outcome: Outcome) -> None:
        if not future.done():
            future.set_result(outcome)

    def done(outcome: Outcome) -> None:
        with contextlib.suppress(RuntimeError):  # the server has shut down
            future.get_loop().call_soon_threadsafe(settle, _finite(outcome))

    return done


def _finite(outcome: Outcome) -> Outcome:
    if isinstance(outcome, SmoothRLError):
        return outcome
    for name in ("actions", "features", "embeddings", "logprob"):
        if outcome[name] is not None and not np.isfinite(outcome[name]).all():
            return SmoothRLError(f"there is a NaN or an infinity in the base's {name}")
    return outcome


def status_of(error: SmoothRLError) -> int:
    if isinstance(error, RequestError):
        return error.status
    return 503 if isinstance(error, Unavailable) else 500
