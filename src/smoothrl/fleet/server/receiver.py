"""Episodes arriving in pieces, over an agent's connection or from Redis."""

import re
import threading
import time
from dataclasses import replace
from pathlib import Path

from smoothrl.core.errors import InputError, NewerFormat, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.core.waiting import Condition
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.fleet.file_transfer import add_piece, arrived
from smoothrl.fleet.protocol import PROTOCOL, Put, Receipt, StreamEntry
from smoothrl.records import events
from smoothrl.records.events import Emit
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.redis import RedisChannel

_RETRY_SEC = 1.0  # while Redis is away, or the disk is full
_WRITERS = 64  # locks, enough that two uploads seldom share one
_NEARLY_FULL = (
    "Redis is nearly full, so episodes that have been read are now deleted from it; a learner "
    "that starts to follow later will miss them"
)


class EpisodeReceiver:
    """It puts each recording together under incoming/, and gives it to the coordinator once."""

    def __init__(
        self, run: RunFolder, coordinator: Coordinator, guard: Condition, emit: Emit
    ) -> None:
        self._folder = run.path / "incoming"
        self._coordinator = coordinator
        self._guard = guard
        self._emit = emit
        self._is_follower = bool(coordinator.config.fleet.follow)
        self._has_told_of_deleting = False
        # A piece from a connection that was lost may still be on its way into the file.
        self._writers = [threading.Lock() for _ in range(_WRITERS)]

    def has(self, origin: str) -> bool:
        damaged = self._folder / f"{_checked(origin)}.damaged"
        return self._coordinator.has(origin) or damaged.exists()

    def put(self, upload: Put) -> Receipt:
        origin = _checked(upload.summary.origin)
        partial = self._folder / f"{origin}.partial"
        with self._writers[hash(origin) % _WRITERS]:
            if not self.has(origin):
                if not add_piece(partial, upload.piece):
                    return Receipt(next_offset=arrived(partial))
                self._take_whole(partial, upload)
        return Receipt(next_offset=None)

    def _take_whole(self, path: Path, upload: Put) -> None:
        try:
            episode = read_episode(path, observations=False)
        except NewerFormat:
            raise
        except (InputError, TypeError, KeyError):
            kept = path.replace(path.with_suffix(".damaged"))
            text = f"an episode of {upload.summary.robot} is not readable; see {kept}"
            self._emit(events.Alert(text))
            return
        with self._guard:
            self._coordinator.accept(upload.recordings, path, upload.summary, episode)
            self._guard.notify_all()

    def follow(self, stream: RedisChannel, over: threading.Event) -> None:
        """A thread's work. Whatever it loses, the robot sends again until its learner has it."""
        message = None  # which has been read, and not yet taken
        told = None
        while not over.is_set():
            try:
                if message is None:
                    message = self._next_in(stream)
                if message is not None:
                    self._take_entry(message)
                message = None
                told = None
            except (SmoothRLError, KeyError, TypeError, ValueError) as error:
                if str(error) != told and not over.is_set():
                    self._emit(events.Alert(f"reading episodes from Redis: {error}"))
                told = str(error)
                if isinstance(error, InputError | KeyError | TypeError | ValueError):
                    message = None  # it is at fault itself, and would be again
                else:
                    over.wait(_RETRY_SEC)

    def _next_in(self, stream: RedisChannel) -> Message | None:
        has_deleted = stream.acknowledge(self._is_follower)
        if has_deleted and not self._has_told_of_deleting:
            self._has_told_of_deleting = True
            self._emit(events.Notice(_NEARLY_FULL))
        return stream.receive(time.monotonic_ns() + SECOND_NS)

    def _take_entry(self, message: Message) -> None:
        if message.get("protocol") != PROTOCOL:
            raise InputError("another release of smoothrl wrote some of them, which are skipped")
        entry = StreamEntry.read(message)
        upload = entry.upload
        with self._guard:
            schedule = self._coordinator.schedule
            if upload is None or entry.spec is None:
                if self._is_follower:  # the run that leads is done
                    schedule.close_training()
                return
            if self._is_follower:
                if upload.recordings != "train" or schedule.is_past_training:
                    return
                # The heads that ran are not this learner's.
                upload = replace(upload, summary=replace(upload.summary, version=0))
            self._coordinator.admit(entry.spec)
        self.put(upload)


def _checked(origin: str) -> str:
    """It becomes the name of a file."""
    if not re.fullmatch(r"[\w-]{1,64}", origin, re.ASCII):
        raise InputError("an episode's id must be letters and digits")
    return origin
