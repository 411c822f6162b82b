"""The log of the verdicts that were given to a set's episodes after they were recorded."""

import contextlib
from dataclasses import asdict
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

from smoothrl.records.mark import Mark, Verdict
from smoothrl.storage.files import append_line, read_record
from smoothrl.storage.schemas import MARK


class Marks:
    """Any process may add to it. Each that learns or counts looks for new lines by itself."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "marks.jsonl"

    def all(self) -> tuple[Mark, ...]:
        """The oldest first."""
        try:
            return _parsed(self._path, self._path.read_bytes())
        except OSError:
            return ()

    def of(self, episode: int) -> Mark | None:
        """The one that stands."""
        return next((mark for mark in reversed(self.all()) if mark.episode == episode), None)

    def add(self, mark: Mark) -> None:
        append_line(self._path, MARK, asdict(mark))


def new_mark(episode: int, verdict: Verdict, by: str) -> Mark:
    return Mark(episode, verdict, datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), by)


@lru_cache(64)  # it is consulted for every summary that is read
def _parsed(path: Path, data: bytes) -> tuple[Mark, ...]:
    marks = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):  # a line that a power cut has torn
            marks.append(Mark(**read_record(path, MARK, line)))
    return tuple(marks)
