"""What every view of the dashboard shares: its files, its headers, and its threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.core.errors import RequestError
from smoothrl.core.protocols import Message

FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {f"/dashboard/{path.name}": path for path in FOLDER.iterdir() if path.suffix in _TYPES}
FILES["/"] = FOLDER / "index.html"
FILES["/operator"] = FOLDER / "operator.html"

# The report opens from a blob, which inherits this policy, and its style is inline.
_POLICY = "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'"
HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MOST_WAIT_MS = 2000  # the slowest poll of any view
_MOST_DIGITS = 12  # of an episode's number


def route(path: str, answer: Callable[[Request], Response], threads: Executor) -> Route:
    """A page that polls has the server `wait`, since a hidden tab's own timers nearly stop."""

    async def endpoint(request: Request) -> Response:
        await asyncio.sleep(min(number(request, "wait"), _MOST_WAIT_MS) / 1000)
        return await asyncio.get_running_loop().run_in_executor(threads, answer, request)

    return Route(path, endpoint)


def file_routes(threads: Executor) -> list[Route]:
    def read(request: Request) -> Response:
        path = FILES[request.scope["path"]]
        return Response(path.read_bytes(), 200, HEADERS, _TYPES[path.suffix])

    return [route(path, read, threads) for path in FILES]


def as_json(content: Message) -> Response:
    return Response(
        to_json(content, inf_nan_mode="null", fallback=_plain), 200, HEADERS, "application/json"
    )


def _plain(value: Any) -> Any:
    return value.tolist()  # NumPy's


def number(request: Request, name: str) -> int:
    return whole_number(request.query_params.get(name, "0"), name)


def whole_number(text: str, name: str) -> int:
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise RequestError(f"'{name}' must be a whole number, from 0 on", 400)
    return int(text)
