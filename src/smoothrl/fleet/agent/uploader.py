"""Taking spooled episodes to the learner. One leaves the spool only once the learner has it."""

import time

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Message
from smoothrl.fleet.file_transfer import PIECE_BYTES, piece_of
from smoothrl.fleet.protocol import UPLOAD
from smoothrl.storage.files import sha256_of
from smoothrl.storage.schemas import EPISODE_SUMMARY
from smoothrl.storage.spool import Spool, SpooledEpisode
from smoothrl.transport.calls import Caller
from smoothrl.transport.redis import RedisChannel

_RESEND_SEC = 30.0
_ASKED_AT_ONCE = 1000


class Uploader:
    """Over the agent's own connection."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool

    def deliver(self, caller: Caller | None, spec: Message) -> list[SpooledEpisode]:
        """Returns those that the learner now has: at most one, so that it is known soon."""
        if caller is None or not (pending := self.spool.pending()[:1]):
            return []
        reply, sha256 = {"done": False, "offset": 0}, sha256_of(pending[0].path)
        while not reply["done"]:
            reply = caller.call("put", **_piece(pending[0], reply["offset"], sha256))
        return pending


class RedisUploader(Uploader):
    """Through Redis, where other learners can read them too."""

    def __init__(self, spool: Spool, stream: RedisChannel) -> None:
        super().__init__(spool)
        self._stream = stream
        self._sent_at: dict[str, float] = {}

    def deliver(self, caller: Caller | None, spec: Message) -> list[SpooledEpisode]:
        pending = {spooled.summary.origin: spooled for spooled in self.spool.pending()}
        sent = [origin for origin in pending if origin in self._sent_at][:_ASKED_AT_ONCE]
        if caller and sent and (known := caller.call("has", origins=sent)["has"]):
            for origin in known:
                del self._sent_at[origin]
            return [pending[origin] for origin in known]
        for origin, spooled in pending.items():
            is_lost = time.monotonic() - self._sent_at.get(origin, 0) > _RESEND_SEC
            if origin not in self._sent_at or (caller and is_lost):
                self._send(spooled, spec)
                self._sent_at[origin] = time.monotonic()
        return []

    def _send(self, spooled: SpooledEpisode, spec: Message) -> None:
        sha256 = sha256_of(spooled.path)
        try:
            for offset in range(0, spooled.path.stat().st_size, PIECE_BYTES):
                self._stream.send(UPLOAD.write({**_piece(spooled, offset, sha256), "spec": spec}))
        except ChannelClosed as error:
            raise RedisDown(str(error)) from None


class RedisDown(OSError):
    """Unlike the loss of the learner's connection, nobody else reports this."""


def _piece(spooled: SpooledEpisode, offset: int, sha256: str) -> Message:
    about = {"recordings": spooled.recordings, "summary": EPISODE_SUMMARY.of(spooled.summary)}
    return piece_of(spooled.path, offset, sha256) | about
