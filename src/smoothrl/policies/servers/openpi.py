"""Any openpi server as a base. With a server of ours, requests also carry an id and a deadline."""

import copy
import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.client import ClientConnection

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import InputError, RequestError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Message
from smoothrl.perception import images
from smoothrl.perception.observation import Observation, map_images
from smoothrl.policies.query import Query
from smoothrl.policies.servers.server import Greeting, ServerBase
from smoothrl.transport.codec import ENVELOPE, JPEG, Encoder, decode
from smoothrl.transport.dial import dial, websocket_url

_QUIET_SEC = 2.0  # without a greeting, before the user is told what the wait is for
_TRY_LATER = (409, 429, 503)  # statuses that find no fault with the request


class RemoteBase(ServerBase):
    """A client of openpi's WebSocket protocol."""

    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        self._connection: ClientConnection | None = None
        self._ids = itertools.count()
        self._encoder = Encoder()
        self._clones: list[RemoteBase] = []
        self._pool = ThreadPoolExecutor(1024)  # which starts its threads as they are needed
        super().__init__(model, timeouts, say)
        if model.jpeg_quality and not self.is_ours:
            self.close()
            raise InputError(
                f"{self.url} is a stock openpi server, which reads no JPEG; unset "
                "model.jpeg_quality, or run 'smoothrl serve' in front of it"
            )

    @property
    def is_ours(self) -> bool:
        return ENVELOPE in self.metadata

    def infer_at_once(
        self, asked: list[tuple[Observation, Query]]
    ) -> list[Message | SmoothRLError]:
        """Over as many connections."""
        while len(self._clones) < len(asked) - 1:
            self._clones.append(self._clone())

        def ask(base: RemoteBase, pair: tuple[Observation, Query]) -> Message | SmoothRLError:
            try:
                obs, query = pair
                return base.infer(obs, replace(query, company=len(asked)))
            except SmoothRLError as error:
                return error

        return list(self._pool.map(ask, [self, *self._clones], asked))

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    @property
    def _is_open(self) -> bool:
        return self._connection is not None

    def _clone(self) -> "RemoteBase":
        """A silent client of the same server, which connects when it is first asked."""
        clone = copy.copy(self)
        clone._connection = None
        clone._encoder = Encoder()
        clone._say = lambda _: None
        return clone

    def _address(self, path: str) -> str:
        return websocket_url(path)

    def _abandon(self) -> None:
        if not self.is_ours:
            super()._abandon()

    def _exchange(self, batch: list[Observation], query: Query, until: float) -> list[Message]:
        try:
            return [self._exchange_one(obs, query, until) for obs in batch]
        except ConnectionClosed as error:
            if error.rcvd and error.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                self.close()
                raise RequestError(f"{self.url} refused a request as too large") from None
            raise ConnectionError from error

    def _exchange_one(self, obs: Observation, query: Query, until: float) -> Message:
        assert self._connection is not None
        number = next(self._ids)
        if self._model.jpeg_quality:
            obs = map_images(obs, self._compress)
        if self.is_ours:
            about = {"id": number, "deadline_ms": query.deadline_ms, "reset": query.first}
            if query.company > 1:
                about["company"] = query.company
            obs = {**obs, ENVELOPE: about | {"jpeg": bool(self._model.jpeg_quality)}}
        with self._encoder.encoded(obs) as request:
            self._connection.send(request)
        return self._reply_to(number, until)

    def _reply_to(self, number: int, until: float) -> Message:
        """Late replies to earlier requests are passed over."""
        assert self._connection is not None
        while True:
            data = self._connection.recv(max(0, until - time.monotonic()))
            if isinstance(data, str):
                self.close()
                last_line = (data.strip().splitlines() or ["no reason given"])[-1]
                raise RequestError(f"{self.url} answered with an error: {last_line[:500]}")
            reply = decode(data)
            about = reply.pop(ENVELOPE, {"id": number})
            if about["id"] != number:
                continue
            if "error" in about:
                text = f"{self.url} answered with an error: {about['error']}"
                if about["status"] in _TRY_LATER:
                    raise Unavailable(text)
                raise RequestError(text, about["status"])
            return reply

    def _compress(self, image: images.Pixels) -> Any:
        upright = images.to_hwc(image)
        if image.dtype != np.uint8 or upright.shape[2:] != (3,):
            return image
        data = images.to_jpeg(upright, self._model.jpeg_quality or 0)
        return {JPEG: data, b"chw": images.is_chw(image)}

    def _open(self, handshake_sec: float, greeting_sec: float) -> Greeting:
        self._connection = dial(self.url, self._model.ca_file, handshake_sec)
        try:
            try:
                data = self._connection.recv(min(greeting_sec, _QUIET_SEC))
            except TimeoutError:
                self._say(f"connected to {self.url}; waiting for its model to load")
                data = self._connection.recv(max(0.0, greeting_sec - _QUIET_SEC))
        except (TimeoutError, ConnectionClosed):
            raise Unavailable(f"{self.url} sent no metadata") from None
        try:
            metadata = decode(data) if isinstance(data, bytes) else None
        except SmoothRLError:
            metadata = None
        if not isinstance(metadata, Mapping):
            raise InputError(f"{self.url} does not speak openpi's protocol; check the address")
        return Greeting(metadata, dict(metadata.get(ENVELOPE, {}).get("base", {})))
