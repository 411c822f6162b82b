"""Taking spooled episodes to the learner. One leaves the spool only once the learner has it."""

import time

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.interfaces import Message
from smoothrl.fleet.pieces import PIECE_BYTES, piece_of
from smoothrl.store.files import sha256_of
from smoothrl.store.spool import Parcel, Spool
from smoothrl.wire.calls import Caller
from smoothrl.wire.redis import RedisChannel

_RESEND_SEC = 30.0
_ASKED_AT_ONCE = 1000


class Courier:
    """Over the member's own connection."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool

    def deliver(self, caller: Caller | None, spec: Message) -> list[Parcel]:
        """Returns those that the learner now has: at most one, so that it is known soon."""
        if caller is None or not (parcels := self.spool.parcels()[:1]):
            return []
        reply, sha256 = {"done": False, "offset": 0}, sha256_of(parcels[0].path)
        while not reply["done"]:
            reply = caller.call("put", **_piece(parcels[0], reply["offset"], sha256))
        return parcels


class StreamCourier(Courier):
    """Through Redis, where other learners can read them too."""

    def __init__(self, spool: Spool, stream: RedisChannel) -> None:
        super().__init__(spool)
        self._stream = stream
        self._sent_at: dict[str, float] = {}

    def deliver(self, caller: Caller | None, spec: Message) -> list[Parcel]:
        parcels = {parcel.digest.origin: parcel for parcel in self.spool.parcels()}
        sent = [origin for origin in parcels if origin in self._sent_at][:_ASKED_AT_ONCE]
        if caller and sent and (known := caller.call("has", origins=sent)["has"]):
            for origin in known:
                del self._sent_at[origin]
            return [parcels[origin] for origin in known]
        for origin, parcel in parcels.items():
            is_lost = time.monotonic() - self._sent_at.get(origin, 0) > _RESEND_SEC
            if origin not in self._sent_at or (caller and is_lost):
                self._send(parcel, spec)
                self._sent_at[origin] = time.monotonic()
        return []

    def _send(self, parcel: Parcel, spec: Message) -> None:
        sha256 = sha256_of(parcel.path)
        try:
            for offset in range(0, parcel.path.stat().st_size, PIECE_BYTES):
                self._stream.send({**_piece(parcel, offset, sha256), "spec": spec})
        except ChannelClosed as error:
            raise RedisDown(str(error)) from None


class RedisDown(OSError):
    """Unlike the loss of the learner's connection, nobody else reports this."""


def _piece(parcel: Parcel, offset: int, sha256: str) -> Message:
    about = {"recordings": parcel.recordings, "digest": vars(parcel.digest)}
    return piece_of(parcel.path, offset, sha256) | about
