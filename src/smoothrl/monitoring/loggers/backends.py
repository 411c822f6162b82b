"""The loggers of `logging.backends`. None of them can hold up a run, or end it."""

import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from smoothrl.core import imports
from smoothrl.core.errors import InputError, Quit, describe, outcome_of
from smoothrl.records import events
from smoothrl.records.signals import Signal
from smoothrl.transport.prometheus import Metric

BACKENDS = {
    "tensorboard": "smoothrl.monitoring.loggers.tensorboard:TensorBoard",
    "wandb": "smoothrl.monitoring.loggers.wandb:WeightsAndBiases",
}

_KEY = "logging.backends"
_BACKLOG = 100_000  # events, which bounds the memory that a stuck logger takes
_CLOSE_SEC = 10.0  # that a run's end waits for a logger
_EVERY_SEC = 1.0  # between readings of the run's own metrics


class Background(events.Logger):
    """Runs a logger in a thread of its own. One that raises, or falls far behind, is dropped."""

    def __init__(self, name: str, logger: events.Logger, emit: events.Emit) -> None:
        self._name = name
        self._logger = logger
        self._emit = emit
        self._queue: queue.SimpleQueue[events.Event | None] = queue.SimpleQueue()
        self._is_dropped = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def log(self, event: events.Event) -> None:
        if self._queue.qsize() >= _BACKLOG:
            self._drop(f"it is {_BACKLOG} events behind")
        if not self._is_dropped:
            self._queue.put(event)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(_CLOSE_SEC)
        if self._thread.is_alive():
            self._drop(f"it has not finished in {_CLOSE_SEC:g} s")

    def _work(self) -> None:
        try:
            with self._logger:
                for event in iter(self._queue.get, None):
                    self._logger.log(event)
        except Exception as error:
            self._drop(describe(error))

    def _drop(self, why: str) -> None:
        if not self._is_dropped:
            self._is_dropped = True
            self._emit(events.Warning(f"{self._name} gets no more events: {why}"))


class Backends(events.Logger):
    """Passes on the public events, with a Metrics event after each training episode."""

    def __init__(
        self,
        names: Sequence[str],
        run: events.RunInfo,
        read: Callable[[], list[Metric]],
        emit: events.Emit,
    ) -> None:
        loggers = {name: _make(name, run) for name in names}
        self._loggers = [Background(f"the logger {n}", one, emit) for n, one in loggers.items()]
        self._read = read
        self._read_at = 0.0
        self._step = -1
        self._failure: BaseException | None = None
        self._learner: dict[str, float] = {}

    def log(self, event: events.Event) -> None:
        if not isinstance(event, Signal):
            for logger in self._loggers:
                logger.log(event)
        if isinstance(event, events.LearnerUpdated):
            self._learner = {f"learner/{name}": value for name, value in event.metrics.items()}
        elif isinstance(event, events.EpisodeEnded) and event.phase == "train":
            ended = event.summary
            self._step = event.summary.index
            scalars = {"episode/return": ended.env_return, "episode/version": float(ended.version)}
            if ended.is_judged:
                scalars["episode/success"] = float(ended.success)
            if time.monotonic() - self._read_at >= _EVERY_SEC:
                self._read_at = time.monotonic()
                scalars |= self._metrics()
            self.log(events.Metrics(self._step, scalars | self._learner))

    def __exit__(self, *raised: Any) -> None:
        _, self._failure, _ = raised
        self.close()

    def close(self) -> None:
        if self._step >= 0:
            self.log(events.Metrics(self._step + 1, self._metrics() | self._learner))
        was_asked_to = isinstance(self._failure, Quit)
        self.log(events.RunEnded("done" if was_asked_to else outcome_of(self._failure)))
        for logger in self._loggers:
            logger.close()

    def _metrics(self) -> dict[str, float]:
        scalars = {}
        for metric in self._read():
            if isinstance(metric.value, Mapping):
                for quantile, value in metric.value.items():
                    scalars[f"smoothrl/{metric.name}_p{float(quantile) * 100:.0f}"] = value
            elif metric.value is not None:
                scalars[f"smoothrl/{metric.name}"] = metric.value
        return scalars


def find_backend(name: str) -> Callable[..., object]:
    """What makes that logger. Finding it starts nothing."""
    if ":" not in name and name not in BACKENDS:
        raise InputError(f"{_KEY} takes {', '.join(BACKENDS)} or module:attribute, not '{name}'")
    if name == "wandb":
        imports.optional("wandb", "the logger wandb", "wandb")
    return imports.find(BACKENDS.get(name, name), _KEY)


def _make(name: str, run: events.RunInfo) -> events.Logger:
    logger = imports.call(partial(find_backend(name), run), {}, _KEY, name)
    if not isinstance(logger, events.Logger):
        raise InputError(f"{_KEY}: {name} gave a {type(logger).__name__}; subclass smoothrl.Logger")
    return logger
