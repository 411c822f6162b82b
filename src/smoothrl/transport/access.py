"""Who may connect. The token comes from the environment, so no config or report holds it."""

import hmac
import ipaddress
import os
from pathlib import Path

from smoothrl.core.errors import InputError

TOKEN_VARIABLE = "SMOOTHRL_TOKEN"
TOKEN_FILE_VARIABLE = "SMOOTHRL_TOKEN_FILE"  # as Docker and Kubernetes hand over a secret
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
