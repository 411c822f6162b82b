"""What the inference server and the control API share: running an app, and guarding it."""

from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from smoothrl.core.errors import RequestError
from smoothrl.transport.endpoint import Endpoint


def make_server(app: ASGIApp, endpoint: Endpoint, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="websockets-sansio",
        ws_per_message_deflate=False,
        proxy_headers=False,
        ssl_certfile=endpoint.tls_cert,
        ssl_keyfile=endpoint.tls_key,
        **options,
    )
    config.load()
    if config.ssl:
        # With session tickets, websockets' threaded client now and then loses its handshake.
        config.ssl.num_tickets = 0
    return uvicorn.Server(config)


def guarded(app: ASGIApp, refusal: Callable[[Scope], Response | None]) -> ASGIApp:
    """A request or a WebSocket that has a refusal gets that, and never reaches the app."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        response = refusal(scope)
        if response is None:
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            # uvicorn adds its own, up to 0.52 even beside ours, and no client reads two.
            del response.headers["content-length"]
            await WebSocket(scope, receive, send).send_denial_response(response)
        else:
            await response(scope, receive, send)

    return guard


async def read_body(request: Request, check_size: Callable[[int], None]) -> bytes:
    """`check_size` raises as soon as it is too large."""
    data = bytearray()
    check_size(int(request.headers.get("content-length", 0)))
    try:
        async for piece in request.stream():
            data += piece
            check_size(len(data))
    except ClientDisconnect:
        raise RequestError("the body ended early", 400) from None
    return bytes(data)
