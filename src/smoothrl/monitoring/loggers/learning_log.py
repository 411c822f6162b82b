"""metrics.jsonl: the learner's losses and values after each episode, for the dashboard."""

import contextlib
import math
from pathlib import Path

from smoothrl.core.errors import NewerFormat
from smoothrl.records import events
from smoothrl.storage.files import dumped, read_record
from smoothrl.storage.schemas import METRICS

_POINTS = 300  # of a series, about the width of its chart in pixels


class LearningLog(events.Logger):
    """A line that a crash or a full disk loses is only a gap in a chart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._updates = 0

    def log(self, event: events.Event) -> None:
        if not isinstance(event, events.LearnerUpdated) or event.updates == self._updates:
            return
        self._updates = event.updates
        if metrics := {name: v for name, v in event.metrics.items() if math.isfinite(v)}:
            record = {"episode": event.learned - 1, "updates": event.updates, "metrics": metrics}
            with contextlib.suppress(OSError), self._path.open("ab") as file:
                file.write(dumped(METRICS, record) + b"\n")


class LearningCurves:
    """Follows that file. After a resume from a checkpoint, an episode's newer line counts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._series: dict[str, dict[int, float]] = {}

    def read(self) -> dict[str, list[tuple[int, float]]]:
        """For each metric, pairs of a training episode's number and the value."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(whole_lines) + len(newline)
            for line in whole_lines.splitlines():
                with contextlib.suppress(ValueError, NewerFormat):
                    record = read_record(self._path, METRICS, line)
                    for name, value in record["metrics"].items():
                        self._series.setdefault(name, {})[record["episode"]] = value
        return {name: _thinned(points) for name, points in self._series.items()}


def _thinned(points: dict[int, float]) -> list[tuple[int, float]]:
    """In order, and always with the newest."""
    newest_first = sorted(points.items(), reverse=True)
    return sorted(newest_first[:: 1 + len(points) // _POINTS])
