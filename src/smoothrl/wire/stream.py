"""The channel between processes on one machine."""

import contextlib
import queue
import socket
import struct
import threading
import time

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.interfaces import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.wire.codec import decode, encode

_LENGTH = struct.Struct("!Q")


class StreamChannel:
    """Length-prefixed messages on a connected socket. Two threads do all the blocking I/O."""

    def __init__(self, connection: socket.socket, peer: str, queue_size: int = 1024) -> None:
        self._socket = connection
        self._peer = peer
        self._outbox: queue.Queue[bytes | None] = queue.Queue(queue_size)
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(queue_size)
        self.closed = threading.Event()  # set once the peer has gone
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: Message) -> None:
        self._outbox.put(encode(message))

    def receive(self, until_ns: int | None = None) -> Message | None:
        timeout = None if until_ns is None else max(0, until_ns - time.monotonic_ns()) / SECOND_NS
        try:
            data = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if data is None:
            self._inbox.put(None)
            raise ChannelClosed(f"the {self._peer} process has gone")
        self._room.release()
        return decode(data)

    def close(self, flush_sec: float = 1.0) -> None:
        """Send what is queued, if the peer takes it in time, and hang up."""
        with contextlib.suppress(queue.Full):
            self._outbox.put_nowait(None)
        self._writer.join(flush_sec)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._room.release()

    def _write(self) -> None:
        while (data := self._outbox.get()) is not None:
            with contextlib.suppress(OSError):  # the reader reports a peer that has gone
                self._socket.sendall(_LENGTH.pack(len(data)) + data)

    def _read(self) -> None:
        with contextlib.suppress(OSError, struct.error), self._socket.makefile("rb") as stream:
            while self._room.acquire():
                (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
                if len(data := stream.read(length)) < length:
                    break
                self._inbox.put(data)
        self._inbox.put(None)
        self.closed.set()
