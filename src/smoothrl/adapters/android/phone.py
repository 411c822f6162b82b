"""One phone on an adb server. Coordinates run from 0 to 1, across the screen as it is held."""

import contextlib
import functools
import io
import re
import shlex
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import optional

ADB_PORT = 5037  # the adb server's default
HEALTH_SEC = 5.0  # for the check before each episode
MAX_TEXT = 1000  # characters typed in one action

_CALL_SEC = 15.0  # for any other command
_DARK_LEVELS = 8  # the lowest of 256, which count as black
_PNG = b"\x89PNG\r\n\x1a\n"
_MARK = "smoothrl-end"
_AWAKE = "stay_on_while_plugged_in"
_STATES = {
    "unauthorized": "is unauthorised; unlock it, and allow USB debugging from this computer",
    "offline": "is offline; plug it in again, or run 'adb reconnect'",
    "no permissions": (
        "may not be opened by this user, as adb has no permissions; join the group plugdev, "
        "install Android's udev rules, and plug it in again"
    ),
}


@dataclass(frozen=True)
class Display:
    """The screen's geometry, which changes when the phone is turned."""

    width: int  # as it is held now, in the pixels that `input` counts
    height: int
    density: int
    rotation: int  # in quarter turns


def typing_commands(text: str) -> str:
    """`input text` takes ASCII, and reads %s as a space. So a real %s is typed in two parts."""
    if not (
        isinstance(text, str)
        and text.isascii()
        and text.isprintable()
        and 0 < len(text) <= MAX_TEXT
    ):
        raise InputError(
            f"Android types 1 to {MAX_TEXT} printable ASCII characters, not {text!r:.60}"
        )
    parts = re.split(r"(?<=%)(?=s)", text)
    return "; ".join(f"input text {shlex.quote(part.replace(' ', '%s'))}" for part in parts)


class Phone:
    """Screenshots, touches and shell commands. Each failure says what to do about it."""

    def __init__(self, serial: str | None, host: str, port: int) -> None:
        self._adbutils = optional("adbutils", "an Android phone", "adbutils")
        self._server = (host, port)
        self._serial = serial
        self._client = self._adbutils.AdbClient(host, port, socket_timeout=HEALTH_SEC)
        # It would ask before each command, and every connection costs it 10 ms.
        self._client.server_version = functools.cache(self._client.server_version)
        self._until: float | None = None
        self._was_awake: str | None = None
        self._device: Any = self._client.device(self._find())
        self.display = self._read_display()

    def check(self) -> None:
        """Wake it and keep it awake. Within HEALTH_SEC it must answer, and show something."""
        until = time.monotonic() + HEALTH_SEC
        self._until = until
        try:
            if self._was_awake is None:
                self._was_awake = self.shell(f"settings get global {_AWAKE}")
                self.shell("svc power stayon true")
            self.shell("input keyevent KEYCODE_WAKEUP")
            self.display = self._read_display()
            while _is_dark(self.look()[0]):
                if time.monotonic() + 1 > until:
                    raise self._dark()
                time.sleep(0.2)
        finally:
            self._until = None

    def look(self, command: str | None = None) -> tuple[Image.Image, str]:
        """A screenshot, and what the command printed just before it."""
        before = f"{command}\necho {_MARK}\n" if command else ""
        text, signature, rest = self._run(f"{before}screencap -p", "exec").partition(_PNG)
        try:  # a phone with several displays puts a warning first
            picture = Image.open(io.BytesIO(signature + rest), formats=["PNG"]).convert("RGB")
        except (OSError, SyntaxError, Image.DecompressionBombError):
            self._find()
            raise SmoothRLError(f"{self._name} gave no screenshot: {_said(text)}") from None
        if (picture.width > picture.height) != (self.display.width > self.display.height):
            self.display = self._read_display()  # it has been turned
        return picture, text.decode(errors="replace").partition(_MARK)[0].strip()

    def require_light(self, picture: Image.Image) -> None:
        """A black screen may be an app's own. That of a phone that has dozed off is an error."""
        if _is_dark(picture) and "mWakefulness=Awake" not in self.shell("dumpsys power"):
            raise self._dark()

    def tap(self, x: float, y: float) -> None:
        self._input(f"input tap {self._pixel(x, y)}")

    def swipe(self, x: float, y: float, to_x: float, to_y: float, ms: int = 300) -> None:
        self._input(f"input swipe {self._pixel(x, y)} {self._pixel(to_x, to_y)} {int(ms)}")

    def type(self, text: str) -> None:
        self._input(typing_commands(text))

    def back(self) -> None:
        self._input("input keyevent KEYCODE_BACK")

    def shell(self, command: str) -> str:
        return self._run(command, "shell").decode(errors="replace").replace("\r\n", "\n").strip()

    def close(self) -> None:
        """Let it sleep as it did before."""
        value = self._was_awake
        if value is not None:
            self._was_awake = None
            with contextlib.suppress(SmoothRLError):
                self.shell(f"settings put global {_AWAKE} {value if value.isdecimal() else 0}")

    @property
    def _name(self) -> str:
        return f"the phone {self._serial}"

    def _input(self, command: str) -> None:
        said = self.shell(command)
        if re.search("Exception|Error", said):
            raise SmoothRLError(
                f"{self._name} refused the input ({said.splitlines()[0][:200]}); allow input over "
                "USB in its developer options"
            )

    def _pixel(self, x: float, y: float) -> str:
        sides = ((x, self.display.width), (y, self.display.height))
        return " ".join(str(min(max(int(share * side), 0), side - 1)) for share, side in sides)

    def _read_display(self) -> Display:
        """An override is listed after the physical value, and is the one that counts."""
        said = self.shell("wm size; wm density; dumpsys display")
        sizes = re.findall(r"^(?:Physical|Override) size: (\d+)x(\d+)", said, re.MULTILINE)
        densities = re.findall(r"^(?:Physical|Override) density: (\d+)", said, re.MULTILINE)
        turned = re.search(r"\b(?:orientation|mCurrentOrientation)=([0-3])\b", said)
        if not (sizes and densities and turned):
            raise SmoothRLError(f"{self._name} does not tell its size, density and rotation")
        rotation = int(turned[1])
        sides = [int(side) for side in sizes[-1]]
        width, height = sides[::-1] if rotation % 2 else sides
        return Display(width, height, int(densities[-1]), rotation)

    def _run(self, command: str, service: str) -> bytes:
        """Before Android 7, `shell` turns LF into CR LF. `exec` never does."""
        wait_sec = _CALL_SEC if self._until is None else max(0.05, self._until - time.monotonic())
        with self._talking():
            try:
                with self._device.open_transport(timeout=wait_sec) as connection:
                    connection.send_command(f"{service}:{command}")
                    connection.check_okay()
                    return bytes(connection.read_until_close(encoding=None))
            except self._adbutils.AdbTimeout:
                raise
            except self._adbutils.AdbError:
                self._find()  # which knows why, if the phone's state is the cause
                raise

    def _find(self) -> str:
        if self._server[1] != ADB_PORT:  # adbutils would start a server, but not that one
            with self._talking():
                socket.create_connection(self._server, HEALTH_SEC).close()
        # adbutils' own list() splits at spaces, which a state and a serial may both hold.
        with self._talking(), self._client.make_connection() as server:
            server.send_command("host:devices")
            server.check_okay()
            states = dict(re.findall(r"(.+)\t(.+)", server.read_string_block()))
        if self._serial is None and len(states) == 1:
            (self._serial,) = states
        if self._serial is None or self._serial not in states:
            raise InputError(
                f"adb lists {', '.join(states) or 'no phone'}; connect one with USB debugging on, "
                "and name it in environment.kwargs.serial if there are several"
            )
        state = states[self._serial]
        if state == "device":
            return self._serial
        for name, advice in _STATES.items():
            if state.startswith(name):
                raise InputError(f"{self._name} {advice}")
        raise InputError(f"{self._name} is in the state {state}")

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (self._adbutils.AdbTimeout, TimeoutError):
            limit = f"its health check of {HEALTH_SEC:g} s" if self._until else "time"
            raise SmoothRLError(
                f"{self._name} did not answer within {limit}; check its cable"
            ) from None
        except (self._adbutils.AdbError, OSError) as error:
            host, port = self._server
            raise SmoothRLError(f"the adb server at {host}:{port} failed: {error}") from None

    def _dark(self) -> InputError:
        return InputError(
            f"the screen of {self._name} is dark; unlock it, and leave any app that forbids "
            "screenshots"
        )


def _said(output: bytes) -> str:
    """What came in place of a picture, if it is text."""
    text = " ".join(output.decode(errors="replace").rpartition(_MARK)[2].split())
    if text and text.isascii() and text.isprintable():
        return text[-200:]
    return "what it sent is no whole PNG file; check its cable"


def _is_dark(picture: Image.Image) -> bool:
    return bool(np.max(picture.getextrema()) < _DARK_LEVELS)
