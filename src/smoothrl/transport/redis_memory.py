"""Keeping a Redis from filling up, by deleting what its readers no longer need.

At `maxmemory` Redis refuses XADD, and so never applies that command's MAXLEN. It refuses SET too,
but not XTRIM or PUBLISH. So readers say how far they are on a channel that has the stream's name.
"""

import secrets
import time
from typing import Any

_MOST_SPARE_BYTES = 64 << 20  # kept free, so that robots can go on adding meanwhile
_TRIMMED_AT_ONCE = 16  # entries, so that no more are deleted than must be
_SILENCE_SEC = 10.0  # after which a follower is waited for no longer
_SCAN_SEC = 10.0  # between searches for other runs' streams, since each walks every key


class RedisMemory:
    """A position is the id of the last entry that a reader has dealt with."""

    def __init__(self, client: Any, stream: str) -> None:
        self._client = client
        self._stream = stream
        self._name = secrets.token_hex(8)
        self._channel = client.pubsub()
        # By name: each one's position, and when it was last heard.
        self._followers: dict[bytes, tuple[tuple[int, ...], float]] = {}
        self._scanned_at = -_SCAN_SEC
        self._streams: list[bytes] = []  # of other runs

    def hold(self, position: bytes) -> None:
        """A follower's part: it still needs all that comes after `position`."""
        self._listen()
        self._client.publish(self._stream, f"{self._name} {position.decode()}")

    def release(self, position: bytes) -> bool:
        """The part of the stream's own learner. Returns whether it deleted anything."""
        self._listen()
        oldest = min([_numbers(position), *(at for at, _ in self._followers.values())])
        has_deleted = False
        while self._is_nearly_full():
            has_trimmed = self._trim_abandoned()
            if not has_trimmed:
                has_trimmed = self._trim_own(oldest)
            if not has_trimmed:
                break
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
        for name, (_, heard_at) in list(self._followers.items()):
            if now - heard_at >= _SILENCE_SEC:
                del self._followers[name]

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
        if not self._streams:
            return False
        for name, readers in self._client.pubsub_numsub(*self._streams):
            if not readers and self._client.xtrim(name, maxlen=1, limit=_TRIMMED_AT_ONCE):
                return True
        return False


def _numbers(position: bytes) -> tuple[int, ...]:
    return tuple(map(int, position.split(b"-")))
