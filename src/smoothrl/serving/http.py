"""The JSON routes."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse

from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.policies.query import Query
from smoothrl.serving import requests
from smoothrl.serving.service import Service, status_of
from smoothrl.transport.http import read_body

_Parsed = TypeVar("_Parsed")

_BATCH_FIELDS = ("obs", "task", "return_action_logprob", "deadline_ms")
_FIELDS = (*_BATCH_FIELDS, "robot", "reset")
_MAX_ROBOTS = 1024  # whose memory is kept; the one that has been silent longest is forgotten
_INLINE_BYTES = 65_536  # a larger body is parsed in a thread, so that the others are not held up


class Routes:
    """The handlers. HTTP has no connection to tie a memory to, so a robot names itself."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._memories: OrderedDict[str, dict[str, Any]] = OrderedDict()

    async def health(self, _: Request) -> JSONResponse:
        if self._service.metadata is None:
            return JSONResponse({"status": "loading"}, 503)
        return JSONResponse({"status": "ok"})

    async def infer(self, request: Request) -> JSONResponse:
        def parse(data: bytes) -> tuple[Message, Query]:
            body = requests.read_json(data, _FIELDS)
            if len(body.get("robot") or "") > 256:
                raise RequestError("'robot' is longer than 256 characters")
            return body, requests.make_query(body.pop("obs"), "obs", body)

        body, query = await self._read(request, parse)
        if robot := body.get("robot"):
            query.memory = self._memories.setdefault(robot, {})
            self._memories.move_to_end(robot)
            if len(self._memories) > _MAX_ROBOTS:
                self._memories.popitem(last=False)
        outcome = await self._service.submit([(robot or query, query)])[0]
        if isinstance(outcome, SmoothRLError):
            return refusal(outcome, "obs")
        actions = outcome["actions"].tolist()
        answer = {"action": actions[0] if actions else None, "actions": actions}
        answer["version"] = outcome["version"]
        if not actions:
            answer["features"] = outcome["features"].tolist()
        if body.get("return_action_logprob"):
            answer["action_logprob"] = _logprob(outcome)
        return JSONResponse(answer)

    async def infer_batch(self, request: Request) -> JSONResponse:
        def parse(data: bytes) -> tuple[Message, list[Query]]:
            body = requests.read_json(data, _BATCH_FIELDS)
            batch = body.pop("obs")
            if not isinstance(batch, list) or not batch:
                raise RequestError("'obs' must be a list of one or more observations")
            limit = self._service.queue_size
            if len(batch) > limit:
                raise RequestError(f"'obs' has more entries than the queue holds ({limit})", 413)
            return body, [requests.make_query(o, f"obs[{i}]", body) for i, o in enumerate(batch)]

        body, queries = await self._read(request, parse)
        outcomes = []
        futures = self._service.submit([(query, query) for query in queries])
        for i, outcome in enumerate(await asyncio.gather(*futures)):
            if isinstance(outcome, SmoothRLError):
                return refusal(outcome, f"obs[{i}]")
            outcomes.append(outcome)
        chunks = [outcome["actions"].tolist() for outcome in outcomes]
        answer = {"actions": chunks, "version": outcomes[-1]["version"]}
        if body.get("return_action_logprob"):
            answer["action_logprob"] = [_logprob(outcome) for outcome in outcomes]
        return JSONResponse(answer)

    async def _read(self, request: Request, parse: Callable[[bytes], _Parsed]) -> _Parsed:
        limit = self._service.max_bytes
        data = await read_body(request, partial(requests.check_size, max_bytes=limit))
        return parse(data) if len(data) <= _INLINE_BYTES else await asyncio.to_thread(parse, data)


def refusal(error: SmoothRLError, field: str = "") -> JSONResponse:
    status = status_of(error)
    text = f"{field}: {error}" if field and status == 422 else str(error)
    headers = {"Retry-After": "1"} if status in (429, 503) else None
    return JSONResponse({"error": text.encode(errors="replace").decode()}, status, headers)


def _logprob(outcome: Message) -> Any:
    return None if outcome["logprob"] is None else outcome["logprob"].tolist()
