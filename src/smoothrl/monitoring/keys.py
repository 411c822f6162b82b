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

_COMMANDS = {
    " ": RunCommand("estop", reason="the space bar was pressed"),
    "X": RunCommand("reset"),
    "\n": RunCommand("ready"),
    **{word[0]: RunCommand("verdict", verdict=word) for word in ("success", "failure", "discard")},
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

    def give(command: RunCommand) -> None:
        try:
            controller.command("key", command)
        except SmoothRLError as error:
            emit(events.Warning(str(error)))

    def listen() -> None:
        with contextlib.suppress(OSError):
            while not over.is_set():
                if not select.select([terminal], [], [], 0.05)[0]:
                    continue
                typed = os.read(terminal, 256).decode(errors="ignore")
                if not typed:  # another reader was quicker, or the terminal has gone
                    over.wait(0.05)
                # Several at once are an arrow key or a paste, in which only a stop counts.
                if command := _COMMANDS.get(" " if " " in typed else typed):
                    # A command that waits for its answer must not delay an emergency stop.
                    threading.Thread(target=give, args=[command], daemon=True).start()
                elif len(set(typed)) == 1 and controller.config.intervention.is_device:  # held down
                    controller.send(RunCommand("key", key=typed[0]))

    tty.setcbreak(terminal)
    mode = termios.tcgetattr(terminal)
    mode[tty.CC][termios.VMIN] = 0  # a read never blocks
    mode[tty.CC][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the robot moving, and the keys dead
    termios.tcsetattr(terminal, termios.TCSANOW, mode)
    thread = threading.Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield True
    finally:
        over.set()
        thread.join()
        with contextlib.suppress(termios.error):
            termios.tcsetattr(terminal, termios.TCSAFLUSH, saved)
