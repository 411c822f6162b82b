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


class RemoteBase(ServerBase):
    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        self._connection: ClientConnection | None = None
        self._ids, self._encoder = itertools.count(), Encoder()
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
            self._clones.append(clone := copy.copy(self))
            clone._connection, clone._encoder, clone._say = None, Encoder(), lambda _: None

        def ask(base: RemoteBase, pair: tuple[Observation, Query]) -> Message | SmoothRLError:
            try:
                return base.infer(pair[0], replace(pair[1], company=len(asked)))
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

    def _address(self, path: str) -> str:
        return websocket_url(path)

    def _abandon(self) -> None:
        if not self.is_ours:
            super()._abandon()

    def _exchange(self, batch: list[Observation], query: Query, until: float) -> list[Message]:
        try:
            return [self._exchange_one(obs, query, until) for obs in batch]
        except ConnectionClosed as error:
            if error.rcvd and error.rcvd.code == 1009:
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
            about |= {"company": query.company} if query.company > 1 else {}
            obs = {**obs, ENVELOPE: about | {"jpeg": bool(self._model.jpeg_quality)}}
        with self._encoder.encoded(obs) as request:
            self._connection.send(request)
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
                if about["status"] in (409, 429, 503):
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
                data = self._connection.recv(min(greeting_sec, 2.0))
            except TimeoutError:
                self._say(f"connected to {self.url}; waiting for its model to load")
                data = self._connection.recv(max(0.0, greeting_sec - 2.0))
        except (TimeoutError, ConnectionClosed):
            raise Unavailable(f"{self.url} sent no metadata") from None
        try:
            metadata = decode(data) if isinstance(data, bytes) else None
        except SmoothRLError:
            metadata = None
        if not isinstance(metadata, Mapping):
            raise InputError(f"{self.url} does not speak openpi's protocol; check the address")
        return Greeting(metadata, dict(metadata.get(ENVELOPE, {}).get("base", {})))
