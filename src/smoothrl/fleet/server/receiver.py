"""Episodes arriving in pieces, over an agent's connection or from Redis."""

import re
import threading
import time

from smoothrl.config.schema import FleetConfig
from smoothrl.core.errors import InputError, NewerFormat, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.core.waiting import Condition
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.fleet.file_transfer import add_piece, arrived
from smoothrl.fleet.protocol import UPLOAD
from smoothrl.records import events
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.events import Emit
from smoothrl.records.spec_record import read_spec
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import EPISODE_SUMMARY
from smoothrl.transport.redis import RedisChannel

_RETRY_SEC = 1.0
_WRITERS = 64
_NEARLY_FULL = (
    "Redis is nearly full, so episodes that have been read are now deleted from it; a learner "
    "that starts to follow later will miss them"
)


def open_stream(fleet: FleetConfig, run_id: str) -> RedisChannel:
    name = f"smoothrl:{run_id}"
    return RedisChannel(fleet.redis_url or "", name, name, fleet.redis_keep, fleet.ca_file)


class EpisodeReceiver:
    def __init__(
        self, run: RunFolder, coordinator: Coordinator, guard: Condition, emit: Emit
    ) -> None:
        self._folder, self._coordinator, self._guard = run.path / "incoming", coordinator, guard
        self._emit = emit
        # A piece from a connection that was lost may still be on its way into the file.
        self._writers = [threading.Lock() for _ in range(_WRITERS)]

    def has(self, origin: str) -> bool:
        damaged = self._folder / f"{_checked(origin)}.damaged"
        return self._coordinator.has(origin) or damaged.exists()

    def put(self, message: Message) -> Message:
        """Answers `done`, or the `offset` of the piece that is wanted next."""
        summary = EpisodeSummary(**EPISODE_SUMMARY.read(message["summary"]))
        partial = self._folder / f"{_checked(summary.origin)}.partial"
        with self._writers[hash(summary.origin) % _WRITERS]:
            if self.has(summary.origin):
                return {"done": True}
            if not add_piece(partial, message):
                return {"done": False, "offset": arrived(partial)}
            try:
                episode = read_episode(partial, observations=False)
            except NewerFormat:
                raise
            except (InputError, TypeError, KeyError):
                kept = partial.replace(partial.with_suffix(".damaged"))
                text = f"an episode of {summary.robot} is not readable; see {kept}"
                self._emit(events.Alert(text))
                return {"done": True}
            with self._guard:
                self._coordinator.accept(message["recordings"], partial, summary, episode)
                self._guard.notify_all()
        return {"done": True}

    def follow(self, stream: RedisChannel, over: threading.Event) -> None:
        """A thread's work. Whatever it loses, the robot sends again until its learner has it."""
        trouble, message, is_told = None, None, False
        is_follower = bool(self._coordinator.config.fleet.follow)
        while not over.is_set():
            try:
                if message is None:
                    if stream.acknowledge(is_follower) and not is_told:
                        is_told = True
                        self._emit(events.Notice(_NEARLY_FULL))
                    message = stream.receive(time.monotonic_ns() + SECOND_NS)
                if message is not None:
                    self._take(message)
                trouble, message = None, None
            except (SmoothRLError, KeyError, TypeError, ValueError) as error:
                if str(error) != trouble and not over.is_set():
                    self._emit(events.Alert(f"reading episodes from Redis: {error}"))
                trouble = str(error)
                if not isinstance(error, SmoothRLError) or isinstance(error, InputError):
                    message = None  # it is at fault itself, and would be again
                else:
                    over.wait(_RETRY_SEC)

    def _take(self, message: Message) -> None:
        coordinator = self._coordinator
        if "done" in message:  # the run that leads is
            if coordinator.config.fleet.follow:
                with self._guard:
                    coordinator.schedule.close_training()
            return
        message = UPLOAD.read(message)
        if coordinator.config.fleet.follow:
            with self._guard:
                if message["recordings"] != "train" or coordinator.phase in ("learning", "done"):
                    return
            message["summary"]["version"] = 0
        with self._guard:
            coordinator.admit(read_spec(message["spec"]))
        self.put(message)


def _checked(origin: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", origin, re.ASCII):
        raise InputError("an episode's id must be letters and digits")
    return origin
