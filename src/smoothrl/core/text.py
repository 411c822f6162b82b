"""Other people's text: addresses, and what is on its way to a terminal or a log."""

import os
import sys
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from smoothrl.core.redaction import redact


def printable(text: str) -> str:
    """On one line, and without anything that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def split_address(text: str, *schemes: str) -> SplitResult | None:
    """None unless it is SCHEME://HOST with one of these schemes, and any port is a real one."""
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    return None


def warn(text: str) -> None:
    """For where there is no run yet, or no longer, to give an event to."""
    print(f"warning: {redact(text)}", file=sys.stderr, flush=True)


def hide_failed_finalisers() -> None:
    """A renderer or driver that fails to open often fails in `__del__` too, on top of our error."""
    report = sys.unraisablehook

    def hook(failure: "sys.UnraisableHookArgs") -> None:
        if "__del__" not in f"{failure.object!r} {failure.err_msg}":
            report(failure)

    if not os.environ.get("SMOOTHRL_TRACEBACK"):
        sys.unraisablehook = hook
