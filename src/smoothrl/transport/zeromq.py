"""A ZeroMQ REQ socket that lasts as long as one connection.

ZeroMQ would connect again unseen, perhaps to a server with another model, and would let a request
to a dead server wait for its whole time-out.
"""

import time
import weakref
from secrets import token_hex
from typing import Any

from smoothrl.core import imports
from smoothrl.core.errors import Unavailable
from smoothrl.transport.dial import MAX_REPLY_BYTES, SILENCE_SEC


class RequestSocket:
    """It is connected once it is made, or else raises Unavailable."""

    def __init__(self, url: str, handshake_sec: float) -> None:
        zmq = imports.optional("zmq", "a GR00T server", "pyzmq")
        socket = zmq.Context.instance().socket(zmq.REQ)
        self._zmq = zmq
        self._socket = socket
        socket.linger = 0
        socket.reconnect_ivl = -1  # never
        socket.maxmsgsize = MAX_REPLY_BYTES
        socket.ipv6 = "[" in url
        # The kernel finds a dead peer, since it answers even while the model is busy.
        socket.tcp_keepalive = 1
        socket.tcp_keepalive_idle = SILENCE_SEC
        socket.tcp_keepalive_intvl = 1
        socket.tcp_keepalive_cnt = 5
        kinds = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
        self._events = socket.get_monitor_socket(kinds, f"inproc://{token_hex(8)}")
        self.close = weakref.finalize(self, _close, socket, self._events)
        if problem := self._connect(url, handshake_sec):
            self.close()
            raise Unavailable(problem)
        self._poller = zmq.Poller()
        for each in (socket, self._events):
            self._poller.register(each, zmq.POLLIN)

    def ask(self, request: bytes, until: float) -> bytes:
        """After a TimeoutError or a ConnectionError, the socket must be replaced."""
        try:
            self._socket.send(request, self._zmq.NOBLOCK, copy=False)
        except self._zmq.ZMQError as error:
            raise ConnectionError from error
        ready = dict(self._poller.poll(1000 * max(0.0, until - time.monotonic())))
        if not ready:
            raise TimeoutError
        if self._socket not in ready:
            raise ConnectionError
        return b"".join(self._socket.recv_multipart())

    def _connect(self, url: str, wait_sec: float) -> str | None:
        """What went wrong, if anything did."""
        from zmq.utils.monitor import recv_monitor_message

        try:
            self._socket.connect(url)
        except self._zmq.ZMQError as error:
            return f"cannot reach {url} ({error.strerror})"
        has_event = self._events.poll(1000 * wait_sec)
        event = recv_monitor_message(self._events)["event"] if has_event else None
        if event == self._zmq.EVENT_HANDSHAKE_SUCCEEDED:
            return None
        if event == self._zmq.EVENT_CLOSED:
            return f"cannot reach {url}"
        return f"{url} did not complete ZeroMQ's handshake (for an openpi server, write ws://)"


def _close(socket: Any, events: Any) -> None:
    socket.disable_monitor()  # first, or an event that nobody takes blocks ZeroMQ's thread
    events.close(0)
    socket.close(0)
