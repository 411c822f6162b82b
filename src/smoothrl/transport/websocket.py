"""The channel between machines."""

import contextlib
import socket
import time

from websockets.exceptions import ConnectionClosed
from websockets.sync.connection import Connection

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.transport.codec import CodecError, decode, encode


class SocketChannel:
    """One message a frame. Its queue is the system's, so it is for threads that may wait."""

    def __init__(self, connection: Connection, peer: str) -> None:
        self._connection = connection
        self._peer = peer

    def send(self, message: Message) -> None:
        with contextlib.suppress(ConnectionClosed, OSError):  # `receive` reports that
            self._connection.send(encode(message))

    def receive(self, until_ns: int | None = None) -> Message | None:
        timeout = None if until_ns is None else max(0, until_ns - time.monotonic_ns()) / SECOND_NS
        try:
            data = self._connection.recv(timeout)
        except TimeoutError:
            return None
        except (ConnectionClosed, OSError):
            raise ChannelClosed(f"the connection to {self._peer} was lost") from None
        if isinstance(data, str):
            raise CodecError(f"{self._peer} sent text in place of a message: {data[:200]}")
        return decode(data)

    def close(self, flush_sec: float = 1.0) -> None:
        """Without time to flush, this also frees a thread that is stuck in `send`."""
        if not flush_sec:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._connection.socket, socket.SHUT_RDWR)
        self._connection.close()
