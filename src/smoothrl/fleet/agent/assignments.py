"""One agent's assignments, from being given them until the learner has their episodes."""

import contextlib
import random
import threading
from collections.abc import Callable
from pathlib import Path

from smoothrl.core.errors import SmoothRLError
from smoothrl.fleet.protocol import AssignmentKey, Share
from smoothrl.records.assignment import OWN_NUMBERS, Assignment
from smoothrl.storage.files import read_record, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import SHARE
from smoothrl.storage.spool import SpooledEpisode


class AssignmentQueue:
    """Any thread may call it. Its share, and whether it must rest, outlast a restart."""

    def __init__(self, folder: Path, robots: int, is_paced: bool) -> None:
        self._robots = robots
        # On the wall clock the next assignment is there before it is needed.
        self._capacity = robots if is_paced else 2 * robots
        self._guard = threading.Lock()
        self._held: set[AssignmentKey] = set()  # until the learner has their episodes
        self._unfinished: set[AssignmentKey] = set()  # until their episodes have run
        self._waiting: list[Assignment] = []  # until their heads are here

        self._file = RunFolder(folder).share_file
        self._writing = threading.Lock()
        self._share = Share()
        # Why the robot was at rest when it was last heard of. A restart must not set it going.
        self.rest: str | None = None
        with contextlib.suppress(OSError, ValueError):
            stored = read_record(self._file, SHARE)
            self._share = Share.read(stored)
            self.rest = stored.get("rest")
        self._store()  # which also tells a spool from a run

    def held(self) -> list[AssignmentKey]:
        with self._guard:
            return list(self._held)

    def room(self) -> int:
        """How many more assignments it wants."""
        with self._guard:
            return self._capacity - len(self._unfinished)

    def receive(self, assignments: list[Assignment], share: Share) -> None:
        with self._guard:
            self._add(assignments)
        with self._writing:
            has_changed = share.count != self._share.count
            self._share = share
            if has_changed:
                self._store()

    def note_rest(self, reason: str | None) -> None:
        with self._writing:
            if reason != self.rest:
                self.rest = reason
                self._store()

    def write_own(self) -> None:
        """While cut off: go on training, up to its share of what was left."""
        with self._guard:
            share = self._share
            numbers = random.Random()  # which no seed of the user's can make another agent's
            busy_robots = len(self._unfinished) - len(self._waiting)
            for _ in range(min(self._robots - busy_robots, share.count - len(self._held))):
                episodes = share.episodes + len(self._held)
                number = numbers.choice(OWN_NUMBERS)
                self._add([Assignment("train", number, None, episodes, share.frames)])

    def versions(self) -> set[int]:
        """Those that assignments are waiting for."""
        with self._guard:
            return {assignment.version for assignment in self._waiting if assignment.version}

    def release(self, has_head: Callable[[int | None], bool]) -> list[Assignment]:
        """Those that can run now."""
        with self._guard:
            ready = [assignment for assignment in self._waiting if has_head(assignment.version)]
            self._waiting = [assignment for assignment in self._waiting if assignment not in ready]
            return ready

    def spooled(self, pending: Callable[[], list[SpooledEpisode]]) -> None:
        """Their episodes have run, in this process or an earlier one.

        They are listed under the guard, or one that is delivered meanwhile would be held for ever.
        """
        with self._guard:
            for episode in pending():
                if key := _key_of(episode):
                    self._held.add(key)
                    self._unfinished.discard(key)

    def delivered(self, episode: SpooledEpisode) -> None:
        with self._guard:
            if key := _key_of(episode):
                self._held.discard(key)
                self._unfinished.discard(key)

    def _add(self, assignments: list[Assignment]) -> None:
        keys = {(assignment.recordings, assignment.number) for assignment in assignments}
        self._held |= keys
        self._unfinished |= keys
        self._waiting += assignments

    def _store(self) -> None:
        with contextlib.suppress(SmoothRLError):  # the recorder tells of a full disk
            write_record(self._file, SHARE, {**self._share.to_message(), "rest": self.rest})


def _key_of(episode: SpooledEpisode) -> AssignmentKey | None:
    number = episode.summary.assignment
    return None if number is None else (episode.recordings, number)
