"""The status of a run that does not listen, in a file of its folder."""

import contextlib
import time
from collections.abc import Callable

from smoothrl.core import events
from smoothrl.core.errors import NewerFormat
from smoothrl.core.protocols import Message
from smoothrl.storage import latch
from smoothrl.storage.files import dumped, read_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import STATUS

_EVERY_SEC = 1.0
_NOT_LISTENING = "on the virtual clock, where it takes no commands"


class StatusFile(events.Logger):
    """The file means something only while the folder is in use, so it need not outlast a crash."""

    def __init__(self, run: RunFolder, status: Callable[[], Message]) -> None:
        self._file, self._status, self._written_at = run.status_file, status, 0.0
        self.close()

    def log(self, event: events.Event) -> None:
        is_due = time.monotonic() - self._written_at >= _EVERY_SEC
        if is_due and isinstance(event, events.EpisodeEnded):
            self._written_at, partial = time.monotonic(), self._file.with_suffix(".partial")
            status = {**self._status(), "state": "running", "reason": _NOT_LISTENING}
            with contextlib.suppress(OSError):
                partial.write_bytes(dumped(STATUS, STATUS.write(status)))
                partial.replace(self._file)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()


def status_on_disk(run: RunFolder) -> Message:
    """Once it has `ended`, `outcome` is the summary's status, or None if there is no summary."""
    status: Message = {"state": "starting", "reason": None, "folder": str(run.path)}
    with contextlib.suppress(OSError, ValueError, KeyError, NewerFormat):
        if run.is_in_use():
            status = read_record(run.status_file, STATUS) | {"folder": status["folder"]}
        else:
            status |= {"state": "ended", "outcome": None}
            summary = run.result()
            status |= {"outcome": summary["status"], "diagnosis": summary["diagnosis"]}
            if summary["status"] != "done":
                status["reason"] = summary["reason"] or f"training was {summary['status']}"
    if latched := latch.reason(run.path):
        status |= {"state": "estopped", "reason": f"emergency stop: {latched}"}
    return status
