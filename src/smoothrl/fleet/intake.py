"""Episodes arriving in pieces, over a member's connection or from Redis."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace

from pydantic import TypeAdapter

from smoothrl.core.config import FleetConfig
from smoothrl.core.digest import Digest
from smoothrl.core.errors import InputError, NewerFormat, SmoothRLError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Message
from smoothrl.core.waiting import Condition
from smoothrl.fleet.foreman import Foreman
from smoothrl.fleet.pieces import add_piece, arrived
from smoothrl.store.mcap_episode import read_episode
from smoothrl.store.run_folder import RunFolder
from smoothrl.wire.redis import RedisChannel

_DIGEST = TypeAdapter(Digest)
_RETRY_SEC = 1.0
_WRITERS = 64


def open_stream(fleet: FleetConfig, run_id: str) -> RedisChannel:
    name = f"smoothrl:{run_id}"
    return RedisChannel(fleet.redis_url or "", name, name, fleet.redis_keep, fleet.ca_file)


class Intake:
    def __init__(
        self,
        run: RunFolder,
        foreman: Foreman,
        guard: Condition,
        emit: Callable[[Message], None],
    ) -> None:
        self._folder, self._foreman, self._guard = run.path / "incoming", foreman, guard
        self._emit = emit
        # A piece from a connection that was lost may still be on its way into the file.
        self._writers = [threading.Lock() for _ in range(_WRITERS)]

    def has(self, origin: str) -> bool:
        return self._foreman.has(origin) or (self._folder / f"{_checked(origin)}.damaged").exists()

    def put(self, message: Message) -> Message:
        """Answers `done`, or the `offset` of the piece that is wanted next."""
        digest = _DIGEST.validate_python(message["digest"])
        partial = self._folder / f"{_checked(digest.origin)}.partial"
        with self._writers[hash(digest.origin) % _WRITERS]:
            if self.has(digest.origin):
                return {"done": True}
            if not add_piece(partial, message):
                return {"done": False, "offset": arrived(partial)}
            try:
                episode = read_episode(partial, observations=False)
            except NewerFormat:
                raise
            except (InputError, TypeError, KeyError):
                kept = partial.replace(partial.with_suffix(".damaged"))
                self._emit({"alert": f"an episode of {digest.robot} is not readable; see {kept}"})
                return {"done": True}
            with self._guard:
                self._foreman.accept(message["recordings"], partial, digest, episode)
                self._guard.notify_all()
        return {"done": True}

    def follow(self, stream: RedisChannel, over: threading.Event) -> None:
        """A thread's work. Whatever it loses, the robot sends again until its learner has it."""
        trouble, message = None, None
        while not over.is_set():
            try:
                message = message or stream.receive()
                self._take(message or {})
                trouble, message = None, None
            except (SmoothRLError, KeyError, TypeError, ValueError) as error:
                if str(error) != trouble and not over.is_set():
                    self._emit({"alert": f"reading episodes from Redis: {error}"})
                trouble = str(error)
                if not isinstance(error, SmoothRLError) or isinstance(error, InputError):
                    message = None  # it is at fault itself, and would be again
                else:
                    over.wait(_RETRY_SEC)

    def _take(self, message: Message) -> None:
        foreman = self._foreman
        if "done" in message:  # the run that leads is
            if foreman.config.fleet.follow:
                with self._guard:
                    foreman.close_training()
            return
        if foreman.config.fleet.follow:
            with self._guard:
                if message["recordings"] != "train" or foreman.phase in ("learning", "done"):
                    return
            digest = replace(_DIGEST.validate_python(message["digest"]), version=0)
            message = {**message, "digest": vars(digest)}
        with self._guard:
            foreman.admit(HeadSpec.from_message(message["spec"]))
        self.put(message)


def _checked(origin: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", origin, re.ASCII):
        raise InputError("an episode's id must be letters and digits")
    return origin
