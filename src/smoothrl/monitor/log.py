"""The run's log: a line for each episode and warning, and the traceback of what ended it."""

import time
import traceback
from pathlib import Path
from types import TracebackType

from smoothrl.core.digest import Digest
from smoothrl.core.errors import InputError
from smoothrl.core.interfaces import Message


class RunLog:
    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a", buffering=1, encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"cannot log to {path}: {error.strerror}; set logging.log_dir"
            ) from None

    def note(self, event: Message) -> None:
        if "warning" in event:
            self._write(f"warning: {event['warning']}")
        elif "digest" in event:
            digest = Digest(**event["digest"])
            self._write(
                f"{event['phase']} episode={digest.index} version={digest.version} "
                f"success={digest.success} ticks={digest.ticks} missed={digest.missed_ticks} "
                f"starved={digest.starved_ticks} late={digest.late_chunks} "
                f"refused={digest.refused_chunks}"
            )

    def __enter__(self) -> "RunLog":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        with self._file:
            self._write("".join(traceback.format_exception(error)).rstrip() if error else "done")

    def _write(self, text: str) -> None:
        self._file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")
