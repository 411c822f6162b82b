"""Alerts on their way to `monitors.webhook`, from a thread of their own."""

import queue
import threading
import time

from smoothrl.core.protocols import Message
from smoothrl.monitoring.loggers.alert_senders import NotDelivered, Send, open_sender
from smoothrl.records import events
from smoothrl.records.check_report import Finding, Verdict

_RETRY_SEC = (1.0, 4.0, 15.0)  # the pause before each further try
_LONGEST_WAIT_SEC = 120.0  # that a service's Retry-After may hold up later alerts
_FLUSH_SEC = 2.0  # that a run's end waits for its last alerts
_BACKLOG = 100  # alerts that wait, beyond which new ones are dropped


class Webhook(events.Logger):
    """Without an address it does nothing. The address is often a secret, so no message has it."""

    def __init__(self, url: str | None, run: str, log: events.Emit) -> None:
        self._send = open_sender(url) if url else None
        self._run = run
        self._log = log
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, args=(self._send,), daemon=True)

    def __enter__(self) -> "Webhook":
        if self._send:
            self._thread.start()
        return self

    def close(self) -> None:
        if self._send:
            self._closing.set()
            self._queue.put(None)
            self._thread.join(_FLUSH_SEC)

    def log(self, event: events.Event) -> None:
        is_wanted = self._send and self._queue.qsize() < _BACKLOG  # the log has them all
        if is_wanted and isinstance(event, events.Alert):
            self._queue.put(_alert(self._run, event.text))

    def _work(self, send: Send) -> None:
        while alert := self._queue.get():
            self._deliver(send, alert)

    def _deliver(self, send: Send, alert: Message) -> None:
        for pause_sec in (*_RETRY_SEC, None):
            try:
                send(alert)
                return
            except NotDelivered as error:
                if pause_sec is None or error.is_final:
                    self._log(events.Warning(_failed(error)))
                    return
                if error.wait_sec:  # any sooner would be refused, even as the run ends
                    time.sleep(min(error.wait_sec, _LONGEST_WAIT_SEC))
                else:
                    self._closing.wait(pause_sec)


def check_webhook(url: str, sends: bool) -> Finding:
    """A finding for `smoothrl check`."""
    send = open_sender(url)
    verdict: Verdict = "unknown"
    text = "not tried; --test-alert sends one"
    try:
        if sends:
            send(_alert("smoothrl check", "this is a test alert, and nothing is wrong"))
            verdict = "ok"
            text = "monitors.webhook took a test alert; see that it has arrived"
    except NotDelivered as error:
        verdict = "problem"
        text = _failed(error)
    return {"topic": "alerts", "verdict": verdict, "text": text}


def _alert(run: str, reason: str) -> Message:
    return {"text": f"{run}: {reason}", "run": run, "reason": reason, "time": time.time()}


def _failed(error: NotDelivered) -> str:
    return f"monitors.webhook did not take an alert: {error}"
