"""The WebSocket route by which agents reach the fleet server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.websockets import WebSocket, WebSocketDisconnect

from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.core.protocols import Message
from smoothrl.fleet.protocol import CALLS, Get, Push, Put
from smoothrl.fleet.server.server import Connection, FleetServer
from smoothrl.transport.calls import failure
from smoothrl.transport.codec import CodecError, decode, encode

_MAX_CALLS = 16  # unanswered, from one agent, so that it cannot fill the learner's memory
_MAX_UNSENT = 256  # messages, beyond which a broadcast is dropped, since another will follow
_TRANSFERS = (Put.call_name(), Get.call_name())
_GONE = (WebSocketDisconnect, RuntimeError, OSError, asyncio.TimeoutError, CodecError, KeyError)


def make_route(server: FleetServer) -> Callable[[WebSocket], Awaitable[None]]:
    # Files have threads of their own, so that no number of them delays a heartbeat.
    transfers = ThreadPoolExecutor(4)
    others = ThreadPoolExecutor(2)

    async def serve(socket: WebSocket) -> None:
        silence_sec = server.commands.config.fleet.silence_sec
        outbox = _Outbox(socket)
        connection = Connection(outbox.push)
        await socket.accept()
        writer = asyncio.create_task(outbox.write())
        try:
            with contextlib.suppress(*_GONE):
                while True:
                    await asyncio.wait_for(outbox.room.acquire(), silence_sec)
                    data = await asyncio.wait_for(socket.receive_bytes(), silence_sec)
                    request = decode(data or b"")
                    pool = transfers if request.get("call") in _TRANSFERS else others
                    reply = pool.submit(_answer, server, connection, request)
                    reply.add_done_callback(lambda done: outbox.add(done.result()))
        finally:
            writer.cancel()
            with contextlib.suppress(RuntimeError):  # the process is ending
                others.submit(server.disconnect, connection)

    return serve


def _answer(server: FleetServer, connection: Connection, request: Message) -> Message:
    """Whatever is wrong with a call, only that call fails."""
    number = request.get("id")
    try:
        name = request["call"]
        if name not in CALLS:
            raise InputError(f"there is no call {str(name)[:40]!r}")
        reply = server.answer(connection, CALLS[name].read(request))
        return {**reply.to_message(), "id": number}
    except SmoothRLError as error:
        return failure(number, error)
    except Exception as error:
        return failure(number, InputError(f"a malformed call: {describe(error)[:300]}"))


class _Outbox:
    """What is on its way to one agent. Any thread may add to it."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._loop = asyncio.get_running_loop()
        self._unsent: asyncio.Queue[Message] = asyncio.Queue()
        self.room = asyncio.Semaphore(_MAX_CALLS)  # a call takes one, until its reply is sent

    def add(self, message: Message) -> None:
        with contextlib.suppress(RuntimeError):  # the server has shut down
            self._loop.call_soon_threadsafe(self._unsent.put_nowait, message)

    def push(self, push: Push) -> None:
        if push.command or self._unsent.qsize() < _MAX_UNSENT:
            self.add(push.to_message())

    async def write(self) -> None:
        with contextlib.suppress(*_GONE):
            while True:
                message = await self._unsent.get()
                await self._socket.send_bytes(encode(message))
                if "id" in message:
                    self.room.release()
