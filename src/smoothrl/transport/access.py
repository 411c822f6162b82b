"""Who may connect. The token comes from the environment, so no config or report holds it."""

import hmac
import ipaddress
import os
from pathlib import Path
from urllib.parse import urlsplit

from smoothrl.core.errors import InputError

TOKEN_VARIABLE = "SMOOTHRL_TOKEN"
TOKEN_FILE_VARIABLE = "SMOOTHRL_TOKEN_FILE"  # as Docker and Kubernetes hand over a secret
NO_TLS_VARIABLE = "SMOOTHRL_NO_TLS"  # 1 lets a client send the token to other machines in clear
FOLDER_HEADER = "smoothrl-folder"  # the inode of its folder, which a copy of that does not have
RUN_HEADER = "smoothrl-run"  # says which run a command is for, since ports are reused


def token() -> str | None:
    value = os.environ.get(TOKEN_VARIABLE, "").strip()
    file = os.environ.get(TOKEN_FILE_VARIABLE)
    if file and not value:
        try:
            value = Path(file).read_text(errors="replace").strip()
        except OSError as error:
            raise InputError(
                f"cannot read the file that {TOKEN_FILE_VARIABLE} names: {error.strerror}"
            ) from None
        if not value:
            raise InputError(
                f"{file} is empty; put the token in it, or unset {TOKEN_FILE_VARIABLE}"
            )
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII on one line")
    return value or None


def token_for(url: str, is_meant: bool = False) -> str | None:
    """What a client may send there. The token controls robots, so by default never in clear.

    `is_meant` says that the user has chosen this way already, as with a run's `control.no_tls`.
    """
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_here = is_loopback(host) or host in ("0.0.0.0", "::")
    is_safe = is_here or parts.scheme in ("wss", "https")
    if is_safe or is_meant or os.environ.get(NO_TLS_VARIABLE) == "1":
        return token()
    return None


def unauthorised(url: str, sent: str | None) -> InputError:
    """For a server that has turned a client away. `sent` is the token that it got."""
    if not sent and token():
        return InputError(
            f"unauthorised: {url} asks for a token, which is not sent unencrypted to another "
            f"machine; use TLS, or set {NO_TLS_VARIABLE}=1 if the network is private"
        )
    problem = "refused the token" if sent else "asks for a token"
    return InputError(f"unauthorised: {url} {problem}; set {TOKEN_VARIABLE} to the server's")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def authorises(header: str, expected: str) -> bool:
    """openpi's client sends `Api-Key KEY`, and most HTTP clients `Bearer KEY`."""
    scheme, _, given = header.partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), expected.encode())
    return matches and scheme.lower() in ("api-key", "bearer")
