"""Alerts as HTTP requests, from a thread of their own."""

import json
import queue
import threading
import time
import urllib.request
from urllib.parse import urlsplit

from smoothrl.core import events
from smoothrl.core.protocols import Message
from smoothrl.transport.access import is_loopback

_RETRY_SEC = (1.0, 4.0, 15.0)
_TIMEOUT_SEC = 5.0
_FLUSH_SEC = 2.0
_BACKLOG = 100


class Webhook(events.Logger):
    """Without an address it does nothing. The address is often a secret, so no message has it."""

    def __init__(self, url: str | None, run: str, log: events.Emit) -> None:
        self._url, self._run, self._log = url, run, log
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> "Webhook":
        if self._url:
            self._thread.start()
        return self

    def close(self) -> None:
        if self._url:
            self._closing.set()
            self._queue.put(None)
            self._thread.join(_FLUSH_SEC)

    def log(self, event: events.Event) -> None:
        if self._url and isinstance(event, events.Alert):
            text = event.text
            body = {
                "text": f"{self._run}: {text}",
                "run": self._run,
                "reason": text,
                "time": time.time(),
            }
            if self._queue.qsize() < _BACKLOG:  # the log has them all
                self._queue.put(body)

    def _work(self) -> None:
        assert self._url is not None
        direct = is_loopback(urlsplit(self._url).hostname or "")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if direct else None))
        while body := self._queue.get():
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(self._url, json.dumps(body).encode(), headers)
            for pause_sec in (*_RETRY_SEC, 0):
                try:
                    opener.open(request, timeout=_TIMEOUT_SEC).close()
                    break
                except Exception as error:
                    if not pause_sec:
                        text = f"monitors.webhook did not take an alert: {error}"
                        self._log(events.Warning(text))
                    self._closing.wait(pause_sec)
