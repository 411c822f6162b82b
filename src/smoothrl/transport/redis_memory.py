"""Keeping a Redis from filling up, by deleting what its readers no longer need.

At `maxmemory` Redis refuses XADD, and so never applies that command's MAXLEN. It refuses SET too,
but not XTRIM or PUBLISH. So readers say how far they are on a channel that has the stream's name.
"""

import secrets
import time
from typing import Any

_MOST_SPARE_BYTES = 64 << 20
_TRIMMED_AT_ONCE = 16
_SILENCE_SEC = 10.0  # after which a follower is waited for no longer
_SCAN_SEC = 10.0


class RedisMemory:
    """A position is the id of the last entry that a reader has dealt with."""

    def __init__(self, client: Any, stream: str) -> None:
        self._client, self._stream, self._name = client, stream, secrets.token_hex(8)
        self._channel = client.pubsub()
        self._followers: dict[bytes, tuple[tuple[int, ...], float]] = {}
        self._scanned_at, self._streams = -_SCAN_SEC, list[bytes]()

    def hold(self, position: bytes) -> None:
        """A follower's part: it still needs all that comes after `position`."""
        self._listen()
        self._client.publish(self._stream, f"{self._name} {position.decode()}")

    def release(self, position: bytes) -> bool:
        """The part of the stream's own learner. Returns whether it deleted anything."""
        self._listen()
        oldest = min([_numbers(position), *(at for at, _ in self._followers.values())])
        has_deleted = False
        while self._is_nearly_full() and (self._trim_abandoned() or self._trim_own(oldest)):
            has_deleted = True
        return has_deleted

    def close(self) -> None:
        self._channel.close()

    def _listen(self) -> None:
        if not self._channel.subscribed:
            self._channel.subscribe(self._stream)
        now = time.monotonic()
        while message := self._channel.get_message():
            if message["type"] == "message":
                name, _, position = message["data"].partition(b" ")
                self._followers[name] = _numbers(position), now
        self._followers = {n: f for n, f in self._followers.items() if now - f[1] < _SILENCE_SEC}

    def _is_nearly_full(self) -> bool:
        memory = self._client.info("memory")
        most = memory.get("maxmemory", 0)
        if not most or memory.get("maxmemory_policy", "").startswith("allkeys"):  # never refuses
            return False
        return bool(most - memory["used_memory"] < min(most / 4, _MOST_SPARE_BYTES))

    def _trim_own(self, oldest: tuple[int, ...]) -> bool:
        keep_from = "-".join(map(str, oldest))
        return bool(self._client.xtrim(self._stream, minid=keep_from, limit=_TRIMMED_AT_ONCE))

    def _trim_abandoned(self) -> bool:
        """Streams that no learner reads. The last entry stays: it may say that its run is done."""
        if time.monotonic() - self._scanned_at >= _SCAN_SEC:
            ours = f"{self._stream.partition(':')[0]}:*"
            found = self._client.scan_iter(ours, count=10_000, _type="stream")
            self._streams = [name for name in found if name != self._stream.encode()]
            self._scanned_at = time.monotonic()
        return any(
            self._client.xtrim(name, maxlen=1, limit=_TRIMMED_AT_ONCE)
            for name, readers in (
                self._client.pubsub_numsub(*self._streams) if self._streams else ()
            )
            if not readers
        )


def _numbers(position: bytes) -> tuple[int, ...]:
    return tuple(map(int, position.split(b"-")))
