"""Where a server listens, and what it takes to be reachable from other machines."""

import socket
import ssl
from dataclasses import dataclass, replace
from pathlib import Path

from smoothrl.core.errors import InputError
from smoothrl.transport import access


@dataclass(frozen=True)
class Endpoint:
    """Messages name its settings as flags, or as the keys of `section` if there is one."""

    host: str
    port: int
    tls_cert: Path | str | None
    tls_key: Path | str | None
    no_tls: bool
    section: str = ""

    def check(self) -> None:
        host, cert, key, no_tls = map(self._name, ("host", "tls_cert", "tls_key", "no_tls"))
        if not access.is_loopback(self.host):
            if len(access.token() or "") < 16:
                raise InputError(
                    f"{host} {self.host} is reachable from other machines, so it needs a token; "
                    f"set {access.TOKEN_VARIABLE} to 16 or more random characters"
                )
            if not (self.tls_cert or self.no_tls):
                raise InputError(
                    f"{host} {self.host} needs {cert} and {key}, or {no_tls} if a VPN or "
                    "a proxy encrypts the way there"
                )
        if self.tls_key and not self.tls_cert:
            raise InputError(f"{key} needs {cert}")
        if self.tls_cert:
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            except OSError as error:
                raise InputError(
                    f"cannot use {cert} {self.tls_cert} with {key} {self.tls_key}: "
                    f"{error.strerror}; give a certificate and its unencrypted key, as PEM files"
                ) from None

    def listen(self, may_move: bool = False) -> socket.socket:
        """With `may_move`, a port that is taken gives way to any other."""
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as error:
            if may_move:
                return replace(self, port=0).listen()
            reason = (error.strerror or "").partition(" (while")[0]
            raise InputError(
                f"cannot listen on {self.host}:{self.port}: {reason}; "
                f"change {self._name('host')} or {self._name('port')}"
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        return listener

    def url(self, scheme: str, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.tls_cert:
            scheme += "s"
        return f"{scheme}://{host}:{listener.getsockname()[1]}"

    def _name(self, key: str) -> str:
        return f"{self.section}.{key}" if self.section else f"--{key.replace('_', '-')}"
