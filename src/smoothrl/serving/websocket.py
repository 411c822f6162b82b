"""openpi's protocol, and the envelope that adds ids and deadlines to it."""

import asyncio
import contextlib
import time
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.policies.pipeline import Outcome
from smoothrl.serving import requests
from smoothrl.serving.service import Service, status_of
from smoothrl.transport.codec import ENVELOPE, encode

_MAX_UNSENT = 16  # replies to a client that sends and does not read
_GONE = (WebSocketDisconnect, RuntimeError, OSError)


class Connection:
    """One robot. Without an envelope it is answered in order, and an error closes it."""

    def __init__(self, socket: WebSocket, service: Service) -> None:
        self._socket = socket
        self._service = service
        self._memory: dict[str, Any] = {}
        self._replies: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        try:
            await self._socket.accept()
            while self._service.metadata is None:
                await asyncio.sleep(0.05)
            await self._socket.send_bytes(encode(self._service.metadata))
            try:
                message = await self._socket.receive()
                while message["type"] == "websocket.receive":
                    await self._take(message.get("bytes"))
                    message = await self._socket.receive()
            except SmoothRLError as error:
                await self._socket.send_text(str(error).encode(errors="replace").decode())
                await self._socket.close(1011)
        except _GONE:
            pass
        finally:
            self._service.batcher.withdraw(self)
            for reply in self._replies:
                reply.cancel()

    async def _take(self, data: bytes | None) -> None:
        started = time.monotonic()
        max_bytes = self._service.max_bytes
        if data is None:
            raise RequestError("the request must be a binary frame of msgpack, not text")
        requests.check_size(len(data), max_bytes)
        obs, envelope = requests.read_msgpack(data)
        try:
            if envelope.get("jpeg"):
                query = await asyncio.to_thread(requests.make_query, obs, "", envelope, max_bytes)
            else:
                query = requests.make_query(obs, "", envelope)
            query.memory = self._memory
            (future,) = self._service.submit([(self, query)])
        except SmoothRLError as error:
            await self._send(error, envelope, started)
            return
        if not envelope:
            await self._send(await future, envelope, started)
            return
        reply = asyncio.create_task(self._send_later(future, envelope, started))
        self._replies.add(reply)
        reply.add_done_callback(self._replies.discard)
        if len(self._replies) > _MAX_UNSENT:
            await asyncio.wait(self._replies, return_when=asyncio.FIRST_COMPLETED)

    async def _send_later(
        self, future: "asyncio.Future[Outcome]", envelope: Message, started: float
    ) -> None:
        with contextlib.suppress(*_GONE):
            await self._send(await future, envelope, started)

    async def _send(self, outcome: Outcome, envelope: Message, started: float) -> None:
        about = {"id": envelope.get("id")}
        reply: Message = {}
        if isinstance(outcome, SmoothRLError):
            if not envelope:
                raise outcome
            about |= {"error": str(outcome), "status": status_of(outcome)}
        else:
            arrays = ("actions", "features", "embeddings")
            reply = {name: outcome[name] for name in arrays if outcome[name].size}
            if outcome["logprob"] is not None:
                reply["action_logprob"] = outcome["logprob"]
            reply["version"] = outcome["version"]
            reply["server_timing"] = {"infer_ms": 1000 * (time.monotonic() - started)}
        reply = {**reply, ENVELOPE: about} if envelope else _for_a_broker(reply)
        await self._socket.send_bytes(encode(reply))


def _for_a_broker(reply: Message) -> Message:
    """openpi's ActionChunkBroker indexes every array by step, so only those by step are arrays."""
    if "actions" not in reply:  # there is no chunk to step through
        return reply
    whole: Message = {}
    if "features" in reply:
        whole["features"] = reply["features"].tolist()
    if "embeddings" in reply:
        rows = reply["embeddings"]
        # The broker visits each item of a list at every step, and these may be 100,000.
        whole["embeddings"] = {
            "shape": rows.shape,
            "dtype": rows.dtype.str,
            "buffer": rows.tobytes(),
        }
    logprob = reply.get("action_logprob")
    if logprob is not None and logprob.shape[:1] != reply["actions"].shape[:1]:
        whole["action_logprob"] = logprob.tolist() if logprob.ndim else logprob[()]
    return reply | whole
