"""The run's log: a line for each episode, alert and order, and the traceback of what ended it."""

import contextlib
import logging
import traceback
from logging.handlers import RotatingFileHandler
from pathlib import Path
from types import TracebackType

from smoothrl.core.config import LoggingConfig
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.errors import InputError, Quit
from smoothrl.core.protocols import Message


class _Handler(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by those who cannot do without it."""


class RunLog:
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

    def note(self, event: Message) -> None:
        if kind := next((k for k in ("warning", "alert", "notice", "ordered") if k in event), None):
            self._write(f"{kind}: {event[kind]}\n{event.get('traceback', '')}".rstrip())
        elif "state" in event:
            self._write(": ".join(filter(None, ("state", event["state"], event["reason"]))))
        elif "digest" in event:
            summary = EpisodeSummary(**event["digest"])
            self._write(
                f"{event['phase']} episode={summary.index} version={summary.version} "
                f"ending={summary.ending} "
                f"success={summary.success} ticks={summary.ticks} missed={summary.missed_ticks} "
                f"starved={summary.starved_ticks} late={summary.late_chunks} "
                f"refused={summary.refused_chunks}{f' robot={summary.robot}' * bool(summary.robot)}"
            )

    def __enter__(self) -> "RunLog":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        failure = None if isinstance(error, Quit) else error
        self._write("".join(traceback.format_exception(failure)).rstrip() if failure else "done")
        with contextlib.suppress(OSError):
            self._handler.close()

    def _write(self, text: str) -> None:
        self._handler.handle(logging.makeLogRecord({"msg": text}))
