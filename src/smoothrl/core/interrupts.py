"""SIGTERM as a request to stop, which waits for a step that must not be torn."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SAVE_SEC = 60  # from SIGTERM until nothing is waited for any longer

_is_terminated = False
_is_waiting = False  # a SIGTERM has come inside `held`, and has yet to be raised
_holds = 0  # how deep the main thread is in `held`


def on_sigterm() -> None:
    """From now on it raises KeyboardInterrupt in the main thread, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, _terminate)


def is_terminated() -> bool:
    return _is_terminated


@contextmanager
def held() -> Iterator[None]:
    """A SIGTERM that comes meanwhile takes effect afterwards. Ctrl-C never waits."""
    global _holds, _is_waiting
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _holds += 1
    try:
        yield
    finally:
        _holds -= 1
        if _is_waiting and not _holds:
            _is_waiting = False
            raise KeyboardInterrupt


def die_if_terminated() -> None:
    """So that whoever started this process sees the signal as the cause."""
    if _is_terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


def _terminate(*_: object) -> None:
    global _is_terminated, _is_waiting
    if _is_terminated:  # a scheduler signals every process, and a parent passes it on as well
        return
    _is_terminated = True
    _is_waiting = _holds > 0
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(SAVE_SEC)
    if not _holds:
        raise KeyboardInterrupt
