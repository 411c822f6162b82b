"""Commands from single keys, while a run has a terminal to itself."""

import contextlib
import os
import select
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

from smoothrl.core.errors import SmoothRLError
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.operator.actions import Action, by_key
from smoothrl.records import events
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand

_POLL_SEC = 0.05  # the longest that the run's end waits for the listener
_SECOND_PRESS_SEC = 0.7  # longer than a keyboard waits before it repeats a key that is held
_HELD_SEC = 0.15  # longer than it then takes between two repeats
# What terminals send for the keys that are no letter. Python's own cbreak mode differs by release.
_NAMES = {
    "\n": "Enter",
    "\r": "Enter",
    "\r\n": "Enter",
    "\x1bOM": "Enter",
    "\x1b": "Escape",
    "\x1b[C": "ArrowRight",
    "\x1bOC": "ArrowRight",
    "\x1b[D": "ArrowLeft",
    "\x1bOD": "ArrowLeft",
    "\x1b[5~": "PageUp",
    "\x1b[6~": "PageDown",
}


class Presses:
    """Tells a key that is meant from one that is pressed twice, held, or part of a paste."""

    def __init__(self, actions: list[Action]) -> None:
        self._keys = by_key(actions)
        self._last: Action | None = None
        self._taken_at = 0.0
        self._seen_at = 0.0

    def meaning(self, typed: str) -> Action | None:
        """Of all that one read gave. Of several different keys, only a stop counts."""
        if " " in typed:
            return self._keys[" "]
        once = _without_repeats(typed)
        return self._keys.get(_NAMES.get(once, once))

    def is_new(self, action: Action, now: float) -> bool:
        is_repeat = now - self._taken_at < _SECOND_PRESS_SEC or now - self._seen_at < _HELD_SEC
        self._seen_at = now
        if is_repeat and action == self._last and not action.is_urgent:
            return False
        self._last = action
        self._taken_at = now
        return True


def _without_repeats(typed: str) -> str:
    """A key that is held may come several times in one read, and may have several characters."""
    for length in range(1, len(typed)):
        if typed[:length] * (len(typed) // length) == typed:
            return typed[:length]
    return typed


@contextlib.contextmanager
def listening(controller: RunController, emit: Emit) -> Iterator[bool]:
    """Yields whether there is a terminal to listen to."""
    try:
        terminal = sys.stdin.fileno()
        saved = termios.tcgetattr(terminal) if os.tcgetpgrp(terminal) == os.getpgrp() else None
    except (OSError, ValueError, AttributeError, termios.error):
        saved = None
    if saved is None:
        yield False
        return
    over = threading.Event()
    tty.setcbreak(terminal)
    mode = termios.tcgetattr(terminal)
    mode[tty.CC][termios.VMIN] = 0  # a read never blocks
    mode[tty.CC][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the robot moving, and the keys dead
    termios.tcsetattr(terminal, termios.TCSANOW, mode)
    thread = threading.Thread(target=_listen, args=(terminal, over, controller, emit), daemon=True)
    thread.start()
    try:
        yield True
    finally:
        over.set()
        thread.join()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)


def _listen(terminal: int, over: threading.Event, controller: RunController, emit: Emit) -> None:
    presses = Presses(controller.actions)
    with contextlib.suppress(OSError):
        while not over.is_set():
            is_readable, _, _ = select.select([terminal], [], [], _POLL_SEC)
            if not is_readable:
                continue
            typed = os.read(terminal, 256).decode(errors="ignore")
            if not typed:  # another reader was quicker, or the terminal has gone
                over.wait(_POLL_SEC)
            elif action := presses.meaning(typed):
                if presses.is_new(action, time.monotonic()):
                    # A command that waits for its answer must not delay an emergency stop.
                    giving = (action.command, controller, emit)
                    threading.Thread(target=_give, args=giving, daemon=True).start()
            elif len(set(typed)) == 1 and controller.config.intervention.is_device:  # held down
                controller.send(RunCommand("key", key=typed[0]))


def _give(command: RunCommand, controller: RunController, emit: Emit) -> None:
    try:
        controller.command("key", command)
    except SmoothRLError as error:
        emit(events.Warning(str(error)))
