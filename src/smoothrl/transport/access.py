"""Who may connect. The token comes from the environment, so no config or report holds it."""

import hmac
import ipaddress
import os

from smoothrl.core.errors import InputError

TOKEN_VARIABLE = "SMOOTHRL_TOKEN"
FOLDER_HEADER = "smoothrl-folder"  # the inode of its folder, which a copy of that does not have
RUN_HEADER = "smoothrl-run"  # says which run a command is for, since ports are reused


def token() -> str | None:
    value = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} must be printable ASCII on one line")
    return value or None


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
