"""Any openpi server as a base. With a server of ours, requests also carry an id and a deadline."""

import copy
import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from smoothrl.core import changes, images
from smoothrl.core.config import AsyncConfig, ModelConfig
from smoothrl.core.declarations import declarations
from smoothrl.core.errors import InputError, OtherModel, RequestError, SmoothRLError, Unavailable
from smoothrl.core.memory import keep_heap
from smoothrl.core.observation import Observation, map_images
from smoothrl.core.protocols import Message
from smoothrl.core.waiting import backoff
from smoothrl.policies.query import Query
from smoothrl.transport.codec import ENVELOPE, JPEG, Encoder, decode
from smoothrl.transport.dial import dial, websocket_url

SERVER = f"{ENVELOPE}.server"  # in a result: which one answered, where there are several

_HANDSHAKE_SEC = 10.0


class RemoteBase:
    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        self.url = websocket_url(model.path)
        self.metadata: Message = {}
        self._model, self._timeouts, self._say = model, timeouts, say
        self._connection: ClientConnection | None = None
        self._ids, self._encoder = itertools.count(), Encoder()
        self.reconnections = [0]  # which its clones share
        self._clones: list[RemoteBase] = []
        self._pool = ThreadPoolExecutor(1024)  # which starts its threads as they are needed
        keep_heap()
        try:
            self.metadata = self._connect(time.monotonic() + model.connect_timeout_sec, True)
        except Unavailable as error:
            raise InputError(
                f"{error}, after {model.connect_timeout_sec:g} s (model.connect_timeout_sec); "
                "start the server, or correct the address"
            ) from None
        if model.jpeg_quality and not self.is_ours:
            self.close()
            raise InputError(
                f"{self.url} is a stock openpi server, which reads no JPEG; unset "
                "model.jpeg_quality, or run 'smoothrl serve' in front of it"
            )

    @property
    def is_ours(self) -> bool:
        return ENVELOPE in self.metadata

    @property
    def identity(self) -> Message:
        """Of the base behind it, which only a server of ours tells."""
        return dict(_described(self.metadata)["identity"])

    def infer(self, obs: Observation, query: Query | None = None) -> Message:
        """Raises Unavailable if no answer comes in time. The next call tries afresh."""
        query = query or Query(obs)
        return self._ask(obs, query, self._patience_sec(query))

    def infer_at_once(
        self, asked: list[tuple[Observation, Query]]
    ) -> list[Message | SmoothRLError]:
        while len(self._clones) < len(asked) - 1:
            self._clones.append(clone := copy.copy(self))
            clone._connection, clone._encoder, clone._say = None, Encoder(), lambda _: None

        def ask(base: RemoteBase, pair: tuple[Observation, Query]) -> Message | SmoothRLError:
            try:
                return base.infer(pair[0], replace(pair[1], company=len(asked)))
            except SmoothRLError as error:
                return error

        return list(self._pool.map(ask, [self, *self._clones], asked))

    def _patience_sec(self, query: Query) -> float:
        timeouts = self._timeouts
        return timeouts.first_chunk_timeout_sec if query.patient else timeouts.sample_timeout_sec

    def _ask(self, obs: Observation, query: Query, wait_sec: float) -> Message:
        until = time.monotonic() + wait_sec
        for attempt in itertools.count():
            try:
                if self._connection is None:
                    self._reconnect(until, query.patient)
                return self._exchange(obs, query, until)
            except TimeoutError:
                if not self.is_ours:  # without ids, the late reply would pass for the next one's
                    self.close()
                raise Unavailable(f"{self.url} did not answer within {wait_sec:g} s") from None
            except (ConnectionClosed, OSError) as error:
                self.close()
                if isinstance(error, ConnectionClosed) and error.rcvd and error.rcvd.code == 1009:
                    raise RequestError(f"{self.url} refused a request as too large") from None
                # A moving robot has a newer observation by now. And it may be this request that
                # brings the server down, so it is not repeated for ever.
                if not query.patient or attempt == 2:
                    raise Unavailable(f"lost the connection to {self.url}") from None
        raise AssertionError

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _exchange(self, obs: Observation, query: Query, until: float) -> Message:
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

    def _reconnect(self, until: float, patient: bool) -> None:
        metadata = self._connect(until, patient)
        if change := changes.in_declarations(_described(self.metadata), _described(metadata)):
            self.close()
            raise OtherModel(f"{self.url} came back with another model: {change}")
        self.reconnections[0] += 1

    def _connect(self, until: float, patient: bool) -> Message:
        """The server's metadata, once it is there and its model has loaded."""
        for attempt, pause_sec in enumerate(backoff(0.05, 1.0)):
            left_sec = max(0.1, until - time.monotonic())
            try:
                handshake_sec = min(left_sec, _HANDSHAKE_SEC)
                self._connection = dial(self.url, self._model.ca_file, handshake_sec)
                wait_sec = self._timeouts.first_chunk_timeout_sec if patient else left_sec
                return self._greeting(wait_sec)
            except Unavailable as error:
                self.close()
                if not patient or time.monotonic() + pause_sec > until:
                    raise
                if attempt == 0:
                    self._say(f"{error}; waiting up to {left_sec:.0f} s for the server")
                time.sleep(pause_sec)
        raise AssertionError

    def _greeting(self, wait_sec: float) -> Message:
        assert self._connection is not None
        try:
            try:
                data = self._connection.recv(min(wait_sec, 2.0))
            except TimeoutError:
                self._say(f"connected to {self.url}; waiting for its model to load")
                data = self._connection.recv(max(0.0, wait_sec - 2.0))
        except (TimeoutError, ConnectionClosed):
            raise Unavailable(f"{self.url} sent no metadata") from None
        try:
            metadata = decode(data) if isinstance(data, bytes) else None
        except SmoothRLError:
            metadata = None
        if not isinstance(metadata, Mapping):
            self.close()
            raise InputError(f"{self.url} does not speak openpi's protocol; check the address")
        return metadata


def _described(metadata: Message) -> Message:
    declared = declarations(SimpleNamespace(metadata=metadata), "base")
    return declared | {"identity": metadata.get(ENVELOPE, {}).get("base", {})}
