"""GR00T's stock ZeroMQ server as a base, from release N1.5 on."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import InputError, RequestError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Message
from smoothrl.core.text import printable, split_address
from smoothrl.perception.observation import HISTORY, Observation, forms_of
from smoothrl.policies.query import Query
from smoothrl.policies.servers.groot_modalities import Modalities
from smoothrl.policies.servers.server import Greeting, ServerBase
from smoothrl.transport import access, groot_codec
from smoothrl.transport.codec import CodecError
from smoothrl.transport.zeromq import RequestSocket

_PORT = 5555  # GR00T's default
_TORCH_REPLIES = (b"ERROR", b"PK\x03\x04")  # how a server that uses torch.save refuses msgpack


@dataclass
class _Session:
    """One connection. The way in which its server writes its modality config tells its release."""

    socket: RequestSocket
    modalities: Modalities
    as_npy: bool  # later releases of N1.7 use msgpack-numpy
    is_n15: bool  # `data` is the observation, the reply is the action, and there is no reset
    is_flat: bool  # keys such as video.front, in place of a dict for each modality


class GrootBase(ServerBase):
    """A GR00T server's client. The server's modality config says what to send it."""

    can_batch = True

    def __init__(self, model: ModelConfig, timeouts: AsyncConfig, say: Callable[[str], None]):
        for key, lacks in (("jpeg_quality", "reads no JPEG"), ("ca_file", "has no TLS")):
            if getattr(model, key):
                raise InputError(
                    f"GR00T's server {lacks}; unset model.{key}, or run 'smoothrl serve' in "
                    "front of it"
                )
        self._session: _Session | None = None
        super().__init__(model, timeouts, say)
        assert self._session is not None
        self._modalities: Modalities = self._session.modalities
        self._modalities.check_mapped([".".join(path) for path in model.flat_inputs])

    def conform(self, obs: Observation) -> Observation:
        return self._modalities.frame(obs)

    def keys_taken(self, flat: Observation) -> list[str]:
        return list(self._modalities.sources(flat).values())

    def infer_at_once(
        self, asked: list[tuple[Observation, Query]]
    ) -> list[Message | SmoothRLError]:
        """One request for all that have the same shapes."""
        alike = defaultdict(list)
        for i, (obs, _) in enumerate(asked):
            forms = [forms_of(frame) for frame in (obs, *obs.get(HISTORY, ()))]
            alike[str(forms)].append(i)
        results: dict[int, Message | SmoothRLError] = {}
        for group in alike.values():
            results |= zip(group, self._infer_alike([asked[i] for i in group]), strict=True)
        return [results[i] for i in range(len(asked))]

    def close(self) -> None:
        if session := self._session:
            self._session = None
            session.socket.close()

    def _infer_alike(self, asked: list[tuple[Observation, Query]]) -> list[Message | SmoothRLError]:
        """A batch that the server refuses, as for want of memory, is split and tried again."""
        batch, queries = zip(*asked, strict=True)
        joint = replace(
            queries[0],
            first=any(query.first for query in queries),
            patient=all(query.patient for query in queries),
        )
        try:
            return list(self._call(list(batch), joint))
        except SmoothRLError as error:
            if len(asked) == 1 or not isinstance(error, RequestError):
                return [error] * len(asked)
        half = len(asked) // 2
        results = self._infer_alike(asked[:half])
        if len(set(queries)) == 1 and all(isinstance(each, SmoothRLError) for each in results):
            return results[:1] * len(asked)  # the other samples of one observation would fail too
        return results + self._infer_alike(asked[half:])

    @property
    def _is_open(self) -> bool:
        return self._session is not None

    def _address(self, path: str) -> str:
        parts = split_address(path, "tcp")
        if not parts or "@" in parts.netloc or parts.path.strip("/") or parts.query:
            raise InputError(
                f"'{path}' is not a GR00T server's address; write tcp://HOST:PORT, with any token "
                f"in {access.TOKEN_VARIABLE}"
            )
        if parts.port:
            return f"tcp://{parts.netloc}"
        return f"tcp://{parts.netloc.rstrip(':')}:{_PORT}"

    def _open(self, handshake_sec: float, greeting_sec: float) -> Greeting:
        socket = RequestSocket(self.url, handshake_sec)
        until = time.monotonic() + greeting_sec
        try:
            config = self._request(socket, {"endpoint": "get_modality_config"}, until)
            self._session = _session(socket, config, self.url)
        except OSError:
            raise Unavailable(f"{self.url} sent no modality config") from None
        finally:
            if self._session is None:
                socket.close()
        modalities = self._session.modalities
        indices = modalities.observation_delta_indices
        return Greeting({"observation_delta_indices": indices}, modalities.identity)

    def _exchange(self, batch: list[Observation], query: Query, until: float) -> list[Message]:
        session = self._session
        assert session is not None

        def call(endpoint: str, data: Message) -> Any:
            request = {"endpoint": endpoint, "data": data}
            return self._request(session.socket, request, until, session.as_npy)

        def get_action() -> Any:
            observation = session.modalities.stacked(batch, session.is_flat)
            if session.is_n15:
                return call("get_action", observation)
            reply = call("get_action", {"observation": observation, "options": None})
            return reply[0] if isinstance(reply, list) and reply else None

        if query.first and not session.is_n15:
            call("reset", {"options": None})
        try:
            actions = get_action()
        except RequestError as error:
            # Only this tells of --use-sim-policy-wrapper: it misses a key by its flat name.
            names = [*session.modalities.names("video"), *session.modalities.names("state")]
            if session.is_flat or not any(f"'{name}'" in str(error) for name in names):
                raise
            session.is_flat = True
            actions = get_action()
        chunks, self.action_layout = session.modalities.chunks(actions, len(batch))
        return [{"actions": chunk} for chunk in chunks]

    def _request(
        self, socket: RequestSocket, request: Message, until: float, as_npy: bool = True
    ) -> Any:
        if token := access.token_for(self.url):
            request = request | {"api_token": token}
        data = socket.ask(groot_codec.encode(request, as_npy), until)
        if data.startswith(_TORCH_REPLIES):
            raise InputError(
                f"{self.url} speaks the protocol of GR00T N1 and early N1.5, whose messages are "
                "pickles, which smoothrl never reads; serve from the tag n1.5-release or later"
            )
        try:
            reply = groot_codec.decode(data)
        except CodecError as error:
            raise RequestError(f"{self.url} does not speak GR00T's protocol: {error}") from None
        if not (isinstance(reply, dict) and "error" in reply):
            return reply
        reason = str(reply["error"])
        if reason.startswith("Unauthorized"):
            raise access.unauthorised(self.url, token)
        reason = printable(reason)[:500] or "no reason given"
        raise RequestError(f"{self.url} answered with an error: {reason}")


def _session(socket: RequestSocket, config: Any, url: str) -> _Session:
    try:
        is_n15 = isinstance(config["action"]["as_json"], str)
        stated = {kind: each["as_json"] for kind, each in config.items()}
        if is_n15:
            stated = {kind: json.loads(each) for kind, each in stated.items()}
        modalities = Modalities.model_validate(stated)
    except ValidationError as failure:
        error = failure.errors()[0]
        problem = " ".join([*map(str, error["loc"]), error["msg"].removeprefix("Value error, ")])
        raise InputError(f"{url} has a modality config that cannot be used: {problem}") from None
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{url} gives no GR00T modality config; check the address, and that its policy has "
            "get_modality_config"
        ) from None
    as_npy = "__ModalityConfig_class__" in config["action"]
    return _Session(socket, modalities, as_npy, is_n15, is_flat=is_n15)
