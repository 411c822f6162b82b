"""A command in the foreground of a terminal: its lines can be read, and keys can be pressed."""

import fcntl
import os
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_BETWEEN_KEYS_SEC = 0.02  # or two keys arrive as one paste
_SAME_KEY_SEC = 0.8  # or the second press counts as a slip of the finger


class Terminal:
    """What the command prints goes through a pipe, as under `tee`, so it comes in whole lines."""

    def __init__(self, command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        self._keyboard, keys = os.openpty()
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=keys,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(keys)
        self._last_key = ""
        self._pressed_at = 0.0

    def lines(self) -> Iterator[str]:
        """Until the command ends. Raises if that has failed."""
        for line in self._process.stdout:
            print(line, end="", flush=True)
            yield line.strip()
        if self._process.wait():
            raise subprocess.CalledProcessError(self._process.returncode, self._process.args)

    def press(self, key: str) -> None:
        gap_sec = _SAME_KEY_SEC if key == self._last_key else _BETWEEN_KEYS_SEC
        time.sleep(max(0, self._pressed_at + gap_sec - time.monotonic()))
        os.write(self._keyboard, key.encode())
        self._last_key = key
        self._pressed_at = time.monotonic()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        os.close(self._keyboard)
