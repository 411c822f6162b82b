"""The control API's routes."""

import asyncio
import contextlib
import re
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import from_json
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Scope
from starlette.websockets import WebSocket

from smoothrl.config.settings import MAX_BYTES
from smoothrl.core.errors import DiskFull, InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.text import printable
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.pages import FILES
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.monitoring.operator.actions import TAKEOVER
from smoothrl.records.mark import VERDICTS
from smoothrl.records.signals import CommandName, RunCommand
from smoothrl.storage.registry import version_number
from smoothrl.transport import access
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.http import guarded, make_server, read_body
from smoothrl.transport.prometheus import MEDIA_TYPE, exposition

SocketRoutes = dict[str, Callable[[WebSocket], Awaitable[None]]]  # WebSocket routes, by path

_MAX_MESSAGE_BYTES = 4 << 20  # from an agent, which sends a file in smaller pieces
_BY = "the control API"
_NO_AGENTS = "this run takes no agents; start it with async.rollout_workers=0"


@contextlib.contextmanager
def serving(app: ASGIApp, endpoint: Endpoint, listener: socket.socket) -> Iterator[None]:
    options: Message = {"log_config": None, "log_level": "critical", "loop": "asyncio"}
    options |= {"ws_max_size": _MAX_MESSAGE_BYTES, "ws_ping_interval": None}
    server = make_server(app, endpoint, timeout_graceful_shutdown=1, **options)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(2)


class _Commands:
    """The routes that ask about a run or steer it. Most take the request's fields."""

    def __init__(self, controller: RunController) -> None:
        self._controller = controller
        self._urgent = ThreadPoolExecutor(4)  # so that no number of other requests delays a stop

    def routes(self) -> list[Route]:
        return [
            Route("/status", self._status),
            Route("/metrics", self._metrics),
            Route("/estop", self._estop, methods=["POST"]),
            _post("/estop/reset", partial(self._to_all, "reset")),
            _post("/pause", self._pause),
            _post("/resume", partial(self._to_any, "resume")),
            _post("/stop", partial(self._to_all, "stop")),
            _post("/ready", partial(self._to_any, "ready")),
            _post("/mark", self._mark),
            _post("/takeover", self._take_over),
            _post("/settings", partial(self._controller.change, _BY)),
            _post("/promote", partial(self._release, "promote")),
            _post("/pin", partial(self._release, "pin")),
            _post("/unpin", partial(self._release, "unpin")),
            _post("/rollback", partial(self._release, "roll_back")),
        ]

    def _status(self, _: Request) -> JSONResponse:
        return JSONResponse(self._controller.status())

    def _metrics(self, _: Request) -> Response:
        return Response(exposition(self._controller.metrics()), media_type=MEDIA_TYPE)

    async def _estop(self, request: Request) -> JSONResponse:
        """Nothing in the request can make this fail, and its body is not waited for."""
        stated = printable(request.query_params.get("reason", "")[:200])
        reason = " ".join(stated.split()) or f"asked for through {_BY}"
        stop = partial(self._give, "estop", {}, reason=reason)
        return JSONResponse(await asyncio.get_running_loop().run_in_executor(self._urgent, stop))

    def _to_all(self, name: CommandName, fields: Message) -> Message:
        return self._give(name, _only(fields))

    def _to_any(self, name: CommandName, fields: Message) -> Message:
        """To every robot, or to the one that is named."""
        return self._give(name, _only(fields, "robot"))

    def _pause(self, fields: Message) -> Message:
        now = _only(fields, "now", "robot").get("now", False)
        if now not in (True, False, "true", "false"):
            raise RequestError("'now' must be true or false")
        is_now = now in (True, "true")
        return self._give("pause", fields, reason="the operator paused it", now=is_now)

    def _mark(self, fields: Message) -> Message:
        verdict: Any = _only(fields, "verdict", "robot", "episode", "set").get("verdict")
        if verdict not in VERDICTS:
            raise RequestError(f"'verdict' must be one of {', '.join(VERDICTS)}")
        if fields.get("episode") is None:
            if "set" in fields:
                raise RequestError("'set' needs an 'episode'")
            return self._give("verdict", fields, verdict=verdict)
        episode = str(fields["episode"])
        if not re.fullmatch(r"[0-9]{1,12}", episode):
            raise RequestError("'episode' must be an episode's number, from 0")
        name = str(fields.get("set", "train"))
        marked = self._controller.mark(_BY, name, int(episode), verdict)
        return self._controller.status() | {"marked": marked}

    def _take_over(self, fields: Message) -> Message:
        if TAKEOVER not in self._controller.actions:
            raise RequestError("only one robot's train or run with a leader can be taken over", 409)
        return self._give("key", _only(fields), key=TAKEOVER.command.key)

    def _release(self, action: str, fields: Message) -> Message:
        if action in ("promote", "pin"):
            version = version_number(_only(fields, "note", "version").get("version", ""))
        else:
            _only(fields, "note")
            version = None
        return self._controller.release(_BY, action, version, str(fields.get("note", ""))[:1000])

    def _give(self, name: CommandName, fields: Message, **details: Any) -> Message:
        robot = fields.get("robot")
        if not isinstance(robot, str | None):
            raise RequestError("'robot' must be a name")
        self._controller.command(_BY, RunCommand(name, robot=robot or None, **details))
        return self._controller.status(reads_folder=name != "estop")


def _post(path: str, act: Callable[[Message], Message]) -> Route:
    async def endpoint(request: Request) -> JSONResponse:
        return JSONResponse(await asyncio.to_thread(act, await _fields(request)))

    return Route(path, endpoint, methods=["POST"])


def make_app(
    controller: RunController, dashboard: Dashboard, endpoint: Endpoint, socket_routes: SocketRoutes
) -> ASGIApp:
    routes = _Commands(controller).routes()

    async def failed(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, HTTPException):
            posts = ", ".join(route.path for route in routes if route.methods == {"POST"})
            text = f"{error.detail}; this server has GET /, /status, /metrics, and POST {posts}"
            error = RequestError(text, error.status_code)
        return refusal(error)

    sockets = [WebSocketRoute(path, serve) for path, serve in socket_routes.items()]
    handlers = {SmoothRLError: failed, HTTPException: failed}
    own = {access.RUN_HEADER: controller.run.id.encode(errors="replace").hex()}
    own[access.FOLDER_HEADER] = str(controller.run.path.stat().st_ino)
    app = Starlette(routes=[*routes, *dashboard.routes(), *sockets], exception_handlers=handlers)
    return with_access_checks(app, endpoint, own, socket_routes)


def with_access_checks(
    app: ASGIApp, endpoint: Endpoint, own: dict[str, str], socket_routes: SocketRoutes
) -> ASGIApp:
    """`own` has the headers by which a client says which run it means."""
    # On loopback there is no token, so that any shell on this machine can stop the robot.
    token = None if access.is_loopback(endpoint.host) else access.token()

    def check(scope: Scope) -> Response | None:
        if scope["type"] == "websocket":  # a robot needs the token on loopback too, if there is one
            error = _access_error(Headers(scope=scope), access.token(), own)
            if not error and scope["path"] not in socket_routes:
                error = RequestError(_NO_AGENTS, 404)
        else:  # the page itself holds nothing of the run's, and has to ask for the token
            is_page = scope["path"] in FILES
            error = None if is_page else _access_error(Headers(scope=scope), token, own)
        return refusal(error) if error else None

    return guarded(app, check)


def _access_error(headers: Headers, token: str | None, own: dict[str, str]) -> RequestError | None:
    host = headers.get("host", "")
    try:
        # A page can have its own name resolve to loopback, but cannot hide that name.
        is_local = access.is_loopback(urlsplit(f"//{host}").hostname or "localhost")
        is_own = "origin" not in headers or urlsplit(headers["origin"]).netloc == host
    except ValueError:
        is_local = False
        is_own = False
    if not is_own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return RequestError("a page from another origin may not call the control API", 403)
    if token and not access.authorises(headers.get("authorization", ""), token):
        return RequestError("send the run's token as 'Authorization: Bearer TOKEN'", 401)
    if not token and not is_local:
        return RequestError("call the control API as 127.0.0.1 or localhost", 403)
    if any(headers.get(name, value) != value for name, value in own.items()):
        return RequestError("another run has this port now", 410)
    return None


async def _fields(request: Request) -> Message:
    """From the query and a JSON body, either of which may be empty."""

    def check_size(size: int) -> None:
        if size > MAX_BYTES:
            raise RequestError(f"the body is larger than {MAX_BYTES // 1024} KiB", 413)

    data = await read_body(request, check_size)
    try:
        body = from_json(data.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")
    except ValueError as error:
        raise RequestError(f"the body is not JSON: {error}", 400) from None
    if not isinstance(body, dict):
        raise RequestError("the body must be a JSON object", 400)
    query = {key: value for key, value in request.query_params.items() if key != "run"}
    return {**query, **body}


def _only(fields: Message, *known: str) -> Message:
    if unknown := set(fields) - set(known):
        takes = ", ".join(known) or "none"
        raise RequestError(f"unknown field '{min(unknown)[:80]}'; this route takes {takes}", 400)
    return fields


def refusal(error: Exception) -> JSONResponse:
    status = 500
    if isinstance(error, DiskFull):
        status = 507
    elif isinstance(error, InputError):
        status = 422
    return JSONResponse({"error": str(error)[:2000]}, getattr(error, "status", status))
