"""One ASGI application for both protocols, behind one guard."""

from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Scope
from starlette.websockets import WebSocket

from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.serving.http import Routes, refusal
from smoothrl.serving.service import Service
from smoothrl.serving.websocket import Connection
from smoothrl.transport import access
from smoothrl.transport.http import guarded
from smoothrl.transport.prometheus import MEDIA_TYPE, exposition

_HEALTH = ("/health", "/healthz")


def make_app(service: Service, token: str | None) -> ASGIApp:
    async def websocket(socket: WebSocket) -> None:
        await Connection(socket, service).serve()

    async def metrics(_: Request) -> Response:
        return Response(exposition(service.batcher.metrics()), media_type=MEDIA_TYPE)

    async def failed(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            routes = "GET /health and /metrics, POST /infer, POST /infer_batch and a WebSocket"
            error = RequestError(f"{error.detail}; this server has {routes}", error.status_code)
        assert isinstance(error, SmoothRLError)
        return refusal(error)

    http = Routes(service)
    inner = Starlette(
        routes=[
            *(Route(path, http.health) for path in _HEALTH),
            Route("/metrics", metrics),
            Route("/infer", http.infer, methods=["POST"]),
            Route("/infer_batch", http.infer_batch, methods=["POST"]),
            WebSocketRoute("/{anywhere:path}", websocket),
        ],
        exception_handlers={SmoothRLError: failed, HTTPException: failed},
    )

    def check(scope: Scope) -> Response | None:
        is_open = scope["type"] == "http" and scope["path"] in _HEALTH
        error = None if is_open else _access_error(Headers(scope=scope), token)
        return refusal(error) if error else None

    return guarded(inner, check)


def _access_error(headers: Headers, token: str | None) -> RequestError | None:
    if token:
        if access.authorises(headers.get("authorization", ""), token):
            return None
        return RequestError("send the server's token as 'Authorization: Bearer TOKEN'", 401)
    # Any web page can reach loopback, but its browser says where it came from.
    try:
        if "origin" not in headers or access.is_loopback(
            urlsplit(headers["origin"]).hostname or ""
        ):
            return None
    except ValueError:
        pass
    return RequestError("a page from another site may not call a server that has no token", 403)
