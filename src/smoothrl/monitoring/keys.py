"""Commands from single keys, while a run has a terminal to itself."""

import contextlib
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Iterator

from smoothrl.core.errors import SmoothRLError
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand

_POLL_SEC = 0.05  # the longest that the run's end waits for the listener
_COMMANDS = {
    " ": RunCommand("estop", reason="the space bar was pressed"),
    "X": RunCommand("reset"),
    "\n": RunCommand("ready"),
    "s": RunCommand("verdict", verdict="success"),
    "f": RunCommand("verdict", verdict="failure"),
    "d": RunCommand("verdict", verdict="discard"),
    "p": RunCommand("pause", reason="the operator paused it"),
    "P": RunCommand("pause", reason="the operator paused it", now=True),
    "r": RunCommand("resume"),
    "q": RunCommand("stop"),
}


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
    with contextlib.suppress(OSError):
        while not over.is_set():
            is_readable, _, _ = select.select([terminal], [], [], _POLL_SEC)
            if not is_readable:
                continue
            typed = os.read(terminal, 256).decode(errors="ignore")
            if not typed:  # another reader was quicker, or the terminal has gone
                over.wait(_POLL_SEC)
            # Several at once are an arrow key or a paste, in which only a stop counts.
            if command := _COMMANDS.get(" " if " " in typed else typed):
                # A command that waits for its answer must not delay an emergency stop.
                threading.Thread(
                    target=_give, args=(command, controller, emit), daemon=True
                ).start()
            elif len(set(typed)) == 1 and controller.config.intervention.is_device:  # held down
                controller.send(RunCommand("key", key=typed[0]))


def _give(command: RunCommand, controller: RunController, emit: Emit) -> None:
    try:
        controller.command("key", command)
    except SmoothRLError as error:
        emit(events.Warning(str(error)))
