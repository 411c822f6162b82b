"""An inference role that a run's workers share, and a worker's way to it."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from smoothrl.core.errors import SmoothRLError
from smoothrl.records.inference import InferenceReply, InferenceRequest, ReplyBatch, RequestBatch
from smoothrl.serving.run_batcher import Deliver, RunBatcher
from smoothrl.transport import access
from smoothrl.transport.dial import Peer, dial
from smoothrl.transport.websocket import SocketChannel

_RETRY_SEC = 0.05  # between two tries to reach a replica
_HANDSHAKE_SEC = 2.0  # after which the next replica is tried


@contextlib.contextmanager
def serving(
    batcher: RunBatcher, host: str, token: str, fail: Callable[[BaseException], None]
) -> Iterator[str]:
    """Yields its address. An error of the base's goes to `fail`, and ends the role."""
    guard = threading.Lock()

    def check(connection: ServerConnection, request: Request) -> Response | None:
        if access.authorises("".join(request.headers.get_all("Authorization")[:1]), token):
            return None
        return connection.respond(HTTPStatus.UNAUTHORIZED, "this port is a run's own\n")

    def answer(connection: ServerConnection) -> None:
        channel = SocketChannel(connection, "a worker")
        robots = 0

        def deliver(replies: list[InferenceReply] | BaseException) -> None:
            if isinstance(replies, BaseException):
                fail(replies)
            else:
                channel.send(ReplyBatch(replies).record())

        with contextlib.suppress(SmoothRLError):
            while message := channel.receive():
                batch = RequestBatch.read(message)
                with guard:
                    batcher.robots += batch.robots - robots
                robots = batch.robots
                batcher.submit(batch.requests, deliver)
        with guard:
            batcher.robots -= robots

    options = {"compression": None, "max_size": None, "ping_interval": None, "close_timeout": 0.1}
    with serve(answer, host, 0, process_request=check, **options) as server:  # type: ignore[arg-type]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://{host}:{server.socket.getsockname()[1]}"


class Replicas:
    """Asks its own replica. If that is lost, the next one is asked for all that was unanswered."""

    def __init__(self, own: int, robots: int, token: str) -> None:
        self.urls: list[str | None] = []  # the launcher keeps these up to date
        self._own = own
        self._robots = robots
        self._peer = Peer(token=token)
        self._guard = threading.Lock()
        self._unanswered: dict[int, tuple[InferenceRequest, Deliver]] = {}  # by env
        self._channel: SocketChannel | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def submit(self, requests: list[InferenceRequest], deliver: Deliver) -> None:
        with self._guard:
            self._unanswered |= {request.env: (request, deliver) for request in requests}
            if self._channel:
                self._channel.send(RequestBatch(requests, self._robots).record())

    def _listen(self) -> None:
        for turn in itertools.count(self._own):
            url = self.urls[turn % len(self.urls)] if self.urls else None
            if url:
                with contextlib.suppress(SmoothRLError):
                    self._use(SocketChannel(dial(url, None, _HANDSHAKE_SEC, self._peer), url))
            while not self.urls:
                time.sleep(_RETRY_SEC)
            time.sleep(_RETRY_SEC)

    def _use(self, channel: SocketChannel) -> None:
        try:
            with self._guard:
                self._channel = channel
                if requests := [request for request, _ in self._unanswered.values()]:
                    channel.send(RequestBatch(requests, self._robots).record())
            while message := channel.receive():
                for reply in ReplyBatch.read(message).replies:
                    _, deliver = self._unanswered.pop(reply.env)
                    deliver([reply])
        finally:
            self._channel = None
            channel.close(flush_sec=0)
