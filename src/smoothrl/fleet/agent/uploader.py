"""Taking spooled episodes to the learner. One leaves the spool only once the learner has it."""

import time

from smoothrl.core.errors import ChannelClosed
from smoothrl.fleet.file_transfer import PIECE_BYTES, piece_of
from smoothrl.fleet.protocol import PROTOCOL, Has, Put, StreamEntry
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.files import sha256_of
from smoothrl.storage.spool import Spool, SpooledEpisode
from smoothrl.transport.calls import Caller
from smoothrl.transport.redis import RedisChannel

_RESEND_SEC = 30.0  # without the learner having it, after which Redis is taken to have lost it
_ASKED_AT_ONCE = 1000  # episodes, so that a call stays small after a long time cut off


class Uploader:
    """Over the agent's own connection."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool

    def deliver(self, caller: Caller | None, spec: HeadSpec) -> list[SpooledEpisode]:
        """Returns those that the learner now has: at most one, so that it is known soon."""
        if caller is None:
            return []
        pending = self.spool.pending()
        if not pending:
            return []
        oldest = pending[0]
        sha256 = sha256_of(oldest.path)
        offset: int | None = 0
        while offset is not None:
            offset = caller.call(_upload(oldest, offset, sha256)).next_offset
        return [oldest]


class RedisUploader(Uploader):
    """Through Redis, where other learners can read them too."""

    def __init__(self, spool: Spool, stream: RedisChannel) -> None:
        super().__init__(spool)
        self._stream = stream
        self._sent_at: dict[str, float] = {}  # by origin

    def deliver(self, caller: Caller | None, spec: HeadSpec) -> list[SpooledEpisode]:
        pending = {spooled.summary.origin: spooled for spooled in self.spool.pending()}
        sent = [origin for origin in pending if origin in self._sent_at]
        if caller and sent:
            arrived = caller.call(Has(sent[:_ASKED_AT_ONCE])).origins
            for origin in arrived:
                del self._sent_at[origin]
            if arrived:
                return [pending[origin] for origin in arrived]
        for origin, spooled in pending.items():
            if origin not in self._sent_at or (caller and self._is_lost(origin)):
                self._send(spooled, spec)
                self._sent_at[origin] = time.monotonic()
        return []

    def _is_lost(self, origin: str) -> bool:
        return time.monotonic() - self._sent_at[origin] > _RESEND_SEC

    def _send(self, spooled: SpooledEpisode, spec: HeadSpec) -> None:
        sha256 = sha256_of(spooled.path)
        try:
            for offset in range(0, spooled.path.stat().st_size, PIECE_BYTES):
                entry = StreamEntry(PROTOCOL, spec, _upload(spooled, offset, sha256))
                self._stream.send(entry.to_message())
        except ChannelClosed as error:
            raise RedisDown(str(error)) from None


class RedisDown(OSError):
    """Unlike the loss of the learner's connection, nobody else reports this."""


def _upload(spooled: SpooledEpisode, offset: int, sha256: str) -> Put:
    return Put(spooled.recordings, spooled.summary, piece_of(spooled.path, offset, sha256))
