"""The WebSocket route by which agents reach the fleet server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.websockets import WebSocket, WebSocketDisconnect

from smoothrl.core.errors import InputError, SmoothRLError, describe
from smoothrl.core.protocols import Message
from smoothrl.fleet.server.server import Connection, FleetServer
from smoothrl.transport.calls import failure
from smoothrl.transport.codec import CodecError, decode, encode

_MOST_CALLS = 16  # unanswered, from one agent
_MOST_UNSENT = 256
_GONE = (WebSocketDisconnect, RuntimeError, OSError, asyncio.TimeoutError, CodecError, KeyError)


def make_route(server: FleetServer) -> Callable[[WebSocket], Awaitable[None]]:
    # Files have threads of their own, so that no number of them delays a heartbeat.
    transfers, others = ThreadPoolExecutor(4), ThreadPoolExecutor(2)

    def answer(connection: Connection, call: Message) -> Message:
        try:
            return {**server.answer(connection, call), "id": call.get("id")}
        except SmoothRLError as error:
            return failure(call.get("id"), error)
        except Exception as error:
            return failure(call.get("id"), InputError(f"a malformed call: {describe(error)[:300]}"))

    async def serve(socket: WebSocket) -> None:
        loop = asyncio.get_running_loop()
        outbox: asyncio.Queue[Message] = asyncio.Queue()
        room = asyncio.Semaphore(_MOST_CALLS)

        def push(message: Message) -> None:
            if outbox.qsize() < _MOST_UNSENT or "news" not in message:
                with contextlib.suppress(RuntimeError):  # the server has shut down
                    loop.call_soon_threadsafe(outbox.put_nowait, message)

        async def write() -> None:
            with contextlib.suppress(*_GONE):
                while True:
                    await socket.send_bytes(encode(message := await outbox.get()))
                    if "id" in message:
                        room.release()

        connection, silence_sec = Connection(push), server.commands.config.fleet.silence_sec
        await socket.accept()
        writer = asyncio.create_task(write())
        try:
            with contextlib.suppress(*_GONE):
                while await asyncio.wait_for(room.acquire(), silence_sec):
                    data = await asyncio.wait_for(socket.receive_bytes(), silence_sec)
                    call = decode(data or b"")
                    pool = transfers if call.get("call") in ("put", "get") else others
                    reply = pool.submit(answer, connection, call)
                    reply.add_done_callback(lambda done: push(done.result()))
        finally:
            writer.cancel()
            with contextlib.suppress(RuntimeError):
                others.submit(server.disconnect, connection)

    return serve
