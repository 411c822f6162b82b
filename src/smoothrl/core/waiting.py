"""Pauses between retries, and a condition and a semaphore that Ctrl-C may interrupt.

Those of `threading` take their lock inside a Python function. A KeyboardInterrupt there leaves
it held, and the process then hangs as it ends.
"""

import random
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING


class Condition(threading.Condition):
    """`with` calls the lock's own methods, between which and the block no signal is handled."""

    def __init__(self) -> None:
        self._own = threading.RLock()
        super().__init__(self._own)

    if not TYPE_CHECKING:
        __enter__ = property(lambda self: self._own.__enter__)
        __exit__ = property(lambda self: self._own.__exit__)


class Semaphore:
    """A counting semaphore on that condition."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._changed = Condition()

    def acquire(self) -> None:
        with self._changed:
            while not self._count:
                self._changed.wait()
            self._count -= 1

    def release(self) -> None:
        with self._changed:
            self._count += 1
            self._changed.notify_all()


def backoff(first_sec: float = 0.1, most_sec: float = 10.0) -> Iterator[float]:
    """Pauses that double, and are spread so that many robots do not come back all at once."""
    spread = random.Random()
    pause_sec = first_sec
    while True:
        yield pause_sec * spread.uniform(0.5, 1)
        pause_sec = min(2 * pause_sec, most_sec)
