"""The `tensorboard` backend: scalars in an event file of the run's log folder."""

import contextlib
import time
from typing import Any

# Before the robot moves: this loads PyTorch, which would hold up a stop that came meanwhile.
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from smoothrl.records import events


class TensorBoard(events.Logger):
    """It uses tensorboardX's writer directly, since SummaryWriter pickles through a queue."""

    def __init__(self, run: events.RunInfo) -> None:
        self._prefix = str(run.log_dir / "events")
        self._writer: Any = None

    def log(self, event: events.Event) -> None:
        if not isinstance(event, events.Metrics):
            return
        values = [{"tag": tag, "simple_value": value} for tag, value in event.scalars.items()]
        with contextlib.suppress(OSError):  # a full disk is for others to report
            if self._writer is None:
                self._writer = EventsWriter(self._prefix, f".{time.time_ns()}")
            record = Event(wall_time=time.time(), step=event.step, summary={"value": values})
            self._writer.write_event(record)
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):
                self._writer.close()
