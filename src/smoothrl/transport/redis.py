"""The channel that any number of readers can follow: a Redis stream."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from smoothrl.config.schema.deployment import REDIS_PASSWORD_VARIABLE
from smoothrl.core.errors import ChannelClosed, InputError
from smoothrl.core.imports import optional
from smoothrl.core.protocols import Message
from smoothrl.core.timing import MILLISECOND_NS
from smoothrl.transport.codec import decode, encode
from smoothrl.transport.redis_memory import RedisMemory

_BLOCK_MS = 1000  # of one read, well within the silence
_SILENCE_SEC = 10  # after which Redis is taken to be away
_FULL_SEC = 10.0  # for which a sender waits for the learner to make room
_FULL_POLL_SEC = 0.05  # between its attempts


class RedisChannel:
    """It adds to one stream and reads another from its start. Each keeps about `keep` messages.

    ChannelClosed means that Redis is not there just now. The next call tries again.
    """

    def __init__(
        self, url: str, sends_to: str, reads: str, keep: int, ca_file: str | None = None
    ) -> None:
        redis = optional("redis", "fleet.redis_url", "redis")
        tls = {"ssl_ca_certs": ca_file} if ca_file and url.startswith("rediss:") else {}
        self._redis = redis
        self._client = redis.Redis.from_url(
            url,
            password=os.environ.get(REDIS_PASSWORD_VARIABLE) or None,
            protocol=2,
            socket_timeout=_SILENCE_SEC,
            socket_connect_timeout=_SILENCE_SEC,
            retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0),
            **tls,
        )
        self._url = url
        self._sends_to = sends_to
        self._reads = reads
        self._keep = keep
        self._position = b"0"
        self._unread: deque[bytes] = deque()
        self._memory = RedisMemory(self._client, reads)

    def check(self) -> None:
        with self._talking():
            self._client.ping()

    def send(self, message: Message) -> None:
        entry = {"message": encode(message)}
        until = time.monotonic() + _FULL_SEC
        with self._talking():
            while True:
                try:
                    self._client.xadd(self._sends_to, entry, maxlen=self._keep)
                    return
                except self._redis.exceptions.OutOfMemoryError:
                    if time.monotonic() > until:
                        raise ChannelClosed(
                            f"{self._url} is full, and no learner has made room; see that the "
                            "learner runs, or raise Redis's maxmemory"
                        ) from None
                    time.sleep(_FULL_POLL_SEC)

    def receive(self, until_ns: int | None = None) -> Message | None:
        while not self._unread:
            left_ms = _BLOCK_MS
            if until_ns is not None:
                left_ms = min(left_ms, math.ceil((until_ns - time.monotonic_ns()) / MILLISECOND_NS))
            with self._talking():
                block = left_ms if left_ms > 0 else None
                found = self._client.xread({self._reads: self._position}, 16, block)
            for _stream, entries in found or []:
                for position, fields in entries:
                    self._position = position
                    self._unread.append(fields.get(b"message", b""))
            if not found and block is None:
                return None
        return decode(self._unread.popleft())

    def acknowledge(self, is_follower: bool) -> bool:
        """All that was received may go when Redis needs the room. Returns whether some has.

        A reader calls this between messages, and at least every few seconds.
        """
        if self._unread:
            return False
        # A server that forbids one of these commands can still carry episodes.
        with self._talking(), suppress(self._redis.ResponseError):
            if is_follower:
                self._memory.hold(self._position)
            else:
                return self._memory.release(self._position)
        return False

    def close(self, flush_sec: float = 0.0) -> None:
        self._memory.close()
        self._client.close()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except self._redis.AuthenticationError:
            raise InputError(
                f"{self._url} refused the password; set {REDIS_PASSWORD_VARIABLE} to the server's"
            ) from None
        except self._redis.RedisError as error:
            raise ChannelClosed(f"cannot use {self._url} ({error})") from None
