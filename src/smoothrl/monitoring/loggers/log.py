"""The run's log: a line for each episode, alert and command, and the traceback of what ended it."""

import contextlib
import logging
import traceback
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from smoothrl.config.schema import LoggingConfig
from smoothrl.core.errors import InputError, Quit
from smoothrl.core.redaction import redact
from smoothrl.records import events

_KINDS: dict[type, str] = {
    events.Warning: "warning",
    events.Alert: "alert",
    events.Notice: "notice",
    events.CommandGiven: "ordered",
}


class _Handler(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by those who cannot do without it."""


class RunLog(events.Logger):
    """Writes run.log, with secrets masked, and starts a new file when one is full."""

    def __init__(self, path: Path, config: LoggingConfig) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            size = max(1, round(config.max_log_mb * 2**20))
            self._handler = _Handler(path, "a", size, config.keep_logs, "utf-8", errors="replace")
        except OSError as error:
            raise InputError(
                f"cannot log to {path}: {error.strerror}; set logging.log_dir"
            ) from None
        self._handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))

    def log(self, event: events.Event) -> None:
        kind = _KINDS.get(type(event))
        if isinstance(event, events.Text) and kind:
            self._write(f"{kind}: {event.text}\n{getattr(event, 'traceback', '')}".rstrip())
        elif isinstance(event, events.StateChanged):
            self._write(": ".join(filter(None, ("state", event.state, event.reason))))
        elif isinstance(event, events.EpisodeEnded):
            ended = event.summary
            # In a pair, one trial's version would tell the operator the other's.
            version = "" if event.phase == "final" else f" version={ended.version}"
            line = (
                f"{event.phase} episode={ended.index}{version} "
                f"ending={ended.ending} success={ended.success} ticks={ended.ticks} "
                f"missed={ended.missed_ticks} starved={ended.starved_ticks} "
                f"late={ended.late_chunks} refused={ended.refused_chunks}"
            )
            if ended.robot:
                line += f" robot={ended.robot}"
            self._write(line)

    def __exit__(self, *raised: Any) -> None:
        failure = None if isinstance(raised[1], Quit) else raised[1]
        self._write("".join(traceback.format_exception(failure)).rstrip() if failure else "done")
        with contextlib.suppress(OSError):
            self._handler.close()

    def _write(self, text: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": redact(text)}))
