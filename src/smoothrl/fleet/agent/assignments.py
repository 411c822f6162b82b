"""One agent's assignments, from being given them until the learner has their episodes."""

import contextlib
import random
import threading
from collections.abc import Callable
from pathlib import Path

from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.records.assignment import OWN_NUMBERS, Assignment
from smoothrl.storage.files import read_record, write_record
from smoothrl.storage.schemas import SHARE
from smoothrl.storage.spool import SpooledEpisode

_Key = tuple[str, int]


class AssignmentQueue:
    def __init__(self, folder: Path, robots: int, is_paced: bool) -> None:
        # On the wall clock the next assignment is there before it is needed.
        self._robots, self._most = robots, robots if is_paced else 2 * robots
        self._file, self._guard = folder / "share.json", threading.Lock()
        self._writing = threading.Lock()
        self._held: set[_Key] = set()
        self._unfinished: set[_Key] = set()
        self._waiting: list[Assignment] = []  # for their head
        self._share: Message = {"count": 0}
        with contextlib.suppress(OSError, ValueError):
            self._share = read_record(self._file, SHARE)

    def request(self) -> Message:
        with self._guard:
            return {"held": list(self._held), "wants": self._most - len(self._unfinished)}

    def receive(self, assignments: list[Assignment], share: Message) -> None:
        with self._guard:
            self._add(assignments)
        self._store(SHARE.read(share))

    @property
    def rest(self) -> str | None:
        """Why the robot was at rest when it was last heard of. A restart must not set it going."""
        return self._share.get("rest")

    def note_rest(self, reason: str | None) -> None:
        self._store({"rest": reason})

    def _store(self, changes: Message) -> None:
        with self._writing, contextlib.suppress(SmoothRLError):  # the recorder tells of a full disk
            before, self._share = self._share, self._share | changes
            if any(before.get(key) != self._share.get(key) for key in ("count", "rest")):
                write_record(self._file, SHARE, self._share)

    def write_own(self) -> None:
        """While cut off: go on training, up to its share of what was left."""
        with self._guard:
            share, numbers = self._share, random.Random()
            idle = self._robots - len(self._unfinished) + len(self._waiting)
            count = min(idle, share["count"] - len(self._held))
            for _ in range(count):
                episodes = share["episodes"] + len(self._held)
                number = numbers.choice(OWN_NUMBERS)
                self._add([Assignment("train", number, None, episodes, share["frames"])])

    def versions(self) -> set[int]:
        with self._guard:
            return {assignment.version for assignment in self._waiting if assignment.version}

    def release(self, has_head: Callable[[int | None], bool]) -> list[Assignment]:
        with self._guard:
            ready = [assignment for assignment in self._waiting if has_head(assignment.version)]
            self._waiting = [assignment for assignment in self._waiting if assignment not in ready]
            return ready

    def spooled(self, pending: list[SpooledEpisode]) -> None:
        """Their episodes have run, in this process or an earlier one."""
        with self._guard:
            keys = {(p.recordings, n) for p in pending if (n := p.summary.assignment) is not None}
            self._held |= keys
            self._unfinished -= keys

    def delivered(self, spooled: SpooledEpisode) -> None:
        with self._guard:
            if spooled.summary.assignment is not None:
                self._held.discard(key := (spooled.recordings, spooled.summary.assignment))
                self._unfinished.discard(key)

    def _add(self, assignments: list[Assignment]) -> None:
        keys = {(assignment.recordings, assignment.number) for assignment in assignments}
        self._held |= keys
        self._unfinished |= keys
        self._waiting += assignments
