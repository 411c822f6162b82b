"""Opening a WebSocket, and telling apart the ways in which that fails."""

import contextlib
import socket
import ssl
import struct
from dataclasses import dataclass
from typing import Any

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from smoothrl.core.errors import InputError, Unavailable
from smoothrl.core.text import split_address
from smoothrl.transport import access

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
MAX_REPLY_BYTES = 256 << 20  # so that a faulty server cannot fill the memory
SILENCE_SEC = 5  # after which the kernel asks whether the peer is still there


@dataclass(frozen=True)
class Peer:
    """What is dialled, for messages, and what a run's own roles use in place of the user's."""

    kind: str = "inference server"
    ca_key: str = "model.ca_file"
    token: str | None = None
    pinned: str | None = None  # a certificate, which is then trusted under any name


class _Connection(ClientConnection):
    def handshake(self, *arguments: Any, **named: Any) -> None:
        try:
            super().handshake(*arguments, **named)
        except TimeoutError:
            # `connect` now waits for its reader, which a TLS session ticket can leave blocked.
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
            raise


def websocket_url(address: str) -> str:
    parts = split_address(address, *_SCHEMES)
    if parts and not parts.username:
        path = "" if parts.path == "/infer" else parts.path
        return parts._replace(scheme=_SCHEMES[parts.scheme], path=path, fragment="").geturl()
    raise InputError(
        f"'{address}' is not a server's address; write ws://HOST:PORT, or wss, http or https, "
        f"with any token in {access.TOKEN_VARIABLE}"
    )


def dial(
    url: str, ca_file: str | None, timeout_sec: float, peer: Peer | None = None
) -> ClientConnection:
    """Raises Unavailable where trying again may help, and InputError where it will not."""
    peer = peer or Peer()
    token = peer.token or access.token_for(url)
    tls = _tls(ca_file, peer) if url.startswith("wss") else None
    try:
        connection = connect(
            url,
            ssl=tls,
            additional_headers={"Authorization": f"Api-Key {token}"} if token else None,
            compression=None,
            proxy=None,
            max_size=MAX_REPLY_BYTES,
            open_timeout=timeout_sec,
            ping_interval=None,  # a stock server answers no ping while it infers
            close_timeout=0.1,
            create_connection=_Connection,
        ).__enter__()  # it outlives this call, and its owner closes it
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"the certificate of {url} is not trusted ({error.verify_message}); "
            f"set {peer.ca_key} to the certificate that signed it"
        ) from None
    except (ssl.SSLError, OSError, EOFError, WebSocketException) as error:
        raise _explain(error, url, token, peer) from None
    _notice_silence(connection.socket)
    return connection


def _explain(error: Exception, url: str, token: str | None, peer: Peer) -> Exception:
    if isinstance(error, InvalidStatus) and error.response.status_code < 500:
        status = error.response.status_code
        if status in (401, 403):
            return access.unauthorised(url, token)
        return InputError(f"{url} answers HTTP {status}, and is no {peer.kind}; check the port")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return InputError(f"{url} does not speak TLS ({error.reason}); use ws://")
    if isinstance(error, OSError):
        return Unavailable(f"cannot reach {url} ({error.strerror or error})")
    hint = "; if it uses TLS, write wss://" if url.startswith("ws:") else ""
    return Unavailable(f"{url} did not complete the handshake ({error}{hint})")


def _tls(ca_file: str | None, peer: Peer) -> ssl.SSLContext:
    if peer.pinned:
        context = ssl.create_default_context(cadata=peer.pinned)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{peer.ca_key}: cannot read {ca_file}: {error.strerror}") from None


def _notice_silence(connection: socket.socket) -> None:
    """Have the kernel find a dead peer, since it answers even while the model is busy."""
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        timeout = struct.pack("ll", SILENCE_SEC, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
        keepalive = {"TCP_KEEPIDLE": SILENCE_SEC, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}
        for name, value in keepalive.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
