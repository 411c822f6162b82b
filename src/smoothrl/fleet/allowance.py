"""The tickets that one member has, from being given them until the learner has their episodes."""

import contextlib
import json
import random
import threading
from collections.abc import Callable
from pathlib import Path

from smoothrl.core.errors import SmoothRLError
from smoothrl.core.interfaces import Message
from smoothrl.core.ticket import OWN_NUMBERS, Ticket
from smoothrl.store.files import check_format, write_bytes
from smoothrl.store.spool import Parcel

FORMAT = 1

_Key = tuple[str, int]


class Allowance:
    def __init__(self, folder: Path, robots: int, is_paced: bool) -> None:
        # On the wall clock the next ticket is there before it is needed.
        self._robots, self._most = robots, robots if is_paced else 2 * robots
        self._file, self._guard = folder / "share.json", threading.Lock()
        self._writing = threading.Lock()
        self._held: set[_Key] = set()
        self._unfinished: set[_Key] = set()
        self._waiting: list[Ticket] = []  # for their head
        self._share: Message = {"count": 0}
        with contextlib.suppress(OSError, ValueError, KeyError):
            stored = json.loads(self._file.read_bytes())
            check_format(self._file, stored.pop("format"), FORMAT)
            self._share = stored

    def request(self) -> Message:
        with self._guard:
            return {"held": list(self._held), "wants": self._most - len(self._unfinished)}

    def receive(self, tickets: list[Ticket], share: Message) -> None:
        with self._guard:
            self._add(tickets)
        self._store(share)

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
                write_bytes(self._file, json.dumps({"format": FORMAT, **self._share}).encode())

    def write_own(self) -> None:
        """While cut off: go on training, up to its share of what was left."""
        with self._guard:
            share, numbers = self._share, random.Random()
            count = min(
                self._robots - len(self._unfinished) + len(self._waiting),
                share["count"] - len(self._held),
            )
            for _ in range(count):
                episodes = share["episodes"] + len(self._held)
                number = numbers.choice(OWN_NUMBERS)
                self._add([Ticket("train", number, None, episodes, share["frames"])])

    def versions(self) -> set[int]:
        with self._guard:
            return {ticket.version for ticket in self._waiting if ticket.version}

    def release(self, can_run: Callable[[Ticket], bool]) -> list[Ticket]:
        with self._guard:
            ready = [ticket for ticket in self._waiting if can_run(ticket)]
            self._waiting = [ticket for ticket in self._waiting if ticket not in ready]
            return ready

    def spooled(self, parcels: list[Parcel]) -> None:
        """Their episodes have run, in this process or an earlier one."""
        with self._guard:
            keys = {(p.recordings, p.digest.ticket) for p in parcels if p.digest.ticket is not None}
            self._held |= keys
            self._unfinished -= keys

    def delivered(self, parcel: Parcel) -> None:
        with self._guard:
            if parcel.digest.ticket is not None:
                self._held.discard(key := (parcel.recordings, parcel.digest.ticket))
                self._unfinished.discard(key)

    def _add(self, tickets: list[Ticket]) -> None:
        keys = {(ticket.recordings, ticket.number) for ticket in tickets}
        self._held |= keys
        self._unfinished |= keys
        self._waiting += tickets
