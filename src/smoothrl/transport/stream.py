"""The channel between processes on one machine, for a sender that must not wait."""

import contextlib
import queue
import socket
import struct
import threading
import time

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.core.waiting import Semaphore
from smoothrl.records.events import Event
from smoothrl.records.signals import pack
from smoothrl.transport.codec import decode, encode
from smoothrl.transport.shared import SharedChannel

_LENGTH = struct.Struct("!Q")


class StreamChannel:
    """Length-prefixed messages on a connected socket. Two threads do all the blocking I/O."""

    def __init__(self, connection: socket.socket, peer: str, queue_size: int = 1024) -> None:
        connection.settimeout(None)  # a library, such as rospy, may have set a default one
        self._socket = connection
        self._peer = peer
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room_out = Semaphore(queue_size)
        self._room_in = Semaphore(queue_size)
        self.closed = threading.Event()  # set once the peer has gone
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return not self.closed.is_set()

    def send(self, message: Message) -> None:
        data = encode(message)
        self._room_out.acquire()
        self._outbox.put(data)

    def emit(self, event: Event) -> None:
        self.send(pack(event))

    def receive(self, until_ns: int | None = None) -> Message | None:
        timeout = None if until_ns is None else max(0, until_ns - time.monotonic_ns()) / SECOND_NS
        try:
            data = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if data is None:
            self._inbox.put(None)
            raise ChannelClosed(f"the {self._peer} process has gone")
        self._room_in.release()
        return decode(data)

    def close(self, flush_sec: float = 1.0) -> None:
        """Send what is queued, if the peer takes it in time, and hang up."""
        self._outbox.put(None)
        self._writer.join(flush_sec)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._room_in.release()

    def _write(self) -> None:
        while data := self._outbox.get():
            self._room_out.release()
            with contextlib.suppress(OSError):  # the reader reports a peer that has gone
                self._socket.sendall(_LENGTH.pack(len(data)) + data)

    def _read(self) -> None:
        with contextlib.suppress(OSError, struct.error), self._socket.makefile("rb") as stream:
            while True:
                self._room_in.acquire()
                (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
                data = stream.read(length)
                if len(data) < length:
                    break
                self._inbox.put(data)
        self.closed.set()
        self._inbox.put(None)


LocalChannel = StreamChannel | SharedChannel


def local_channel(role: str, connection: socket.socket, peer: str, queue_size: int) -> LocalChannel:
    """Either end of the channel between the robot and this role."""
    if role == "inference":  # whose requests hold pictures
        return SharedChannel(connection, peer, queue_size)
    return StreamChannel(connection, peer, queue_size)


class ReconnectingChannel:
    """The launcher passes a new socket through `handover` each time that it starts the peer."""

    def __init__(self, handover: socket.socket, peer: str, queue_size: int) -> None:
        self._handover = handover
        self._peer = peer
        self._queue_size = queue_size
        handover.settimeout(None)
        self._channel = self._next()
        handover.setblocking(False)

    @property
    def is_up(self) -> bool:
        return self._channel.is_open

    def send(self, message: Message) -> None:
        self._channel.send(message)

    def receive(self, until_ns: int | None = None) -> Message | None:
        return self._channel.receive(until_ns)

    def renew(self) -> bool:
        try:
            successor = self._next()
        except BlockingIOError:
            return False
        self._channel.close(flush_sec=0)
        self._channel = successor
        return True

    def close(self) -> None:
        self._channel.close()
        self._handover.close()

    def _next(self) -> LocalChannel:
        _, descriptors, *_ = socket.recv_fds(self._handover, 1, 1)
        if not descriptors:
            raise ChannelClosed(f"the {self._peer} process has gone for good")
        connection = socket.socket(fileno=descriptors[0])
        connection.set_inheritable(False)
        return local_channel(self._peer, connection, self._peer, self._queue_size)
