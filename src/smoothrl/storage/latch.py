"""The file that keeps an emergency stop latched from one run of a folder to the next.

The command `estop` waits for this module, so it imports next to nothing.
"""

import os
from pathlib import Path

from smoothrl.core.errors import SmoothRLError

_NAME = "estop.txt"


def engage(run: Path, why: str) -> None:
    """The first reason stands."""
    try:
        with (run / _NAME).open("x", encoding="utf-8", errors="replace") as file:
            file.write(why)
            file.flush()
            os.fsync(file.fileno())
    except FileExistsError:
        pass
    except OSError as error:
        raise SmoothRLError(f"cannot write {run / _NAME}: {error.strerror}") from None


def reason(run: Path) -> str | None:
    try:
        return (run / _NAME).read_text("utf-8", "replace") or "the folder is latched"
    except OSError:
        return "the folder is latched" if os.path.lexists(run / _NAME) else None


def clear(run: Path) -> None:
    try:
        (run / _NAME).unlink(missing_ok=True)
    except OSError as error:
        raise SmoothRLError(f"cannot remove {run / _NAME}: {error.strerror}") from None
