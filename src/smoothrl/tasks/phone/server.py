"""A stand-in for an adb server with one phone, on loopback. No real shell is behind it."""

import contextlib
import io
import shlex
import socket
import socketserver
import threading
import time

from PIL import Image

from smoothrl.tasks.phone.app import App

SERIAL = "stand-in"

_WARNING = b"[Warning] Multiple displays were found, but no display id was specified!\n"


class StandIn:
    """`size` is the physical one, in its natural orientation. Its attributes may be changed."""

    def __init__(
        self,
        size: tuple[int, int] = (360, 640),
        density: int = 160,
        override: tuple[int, int] | None = None,
        rotation: int = 0,
    ) -> None:
        self.size = size
        self.density = density
        self.override = override
        self.rotation = rotation
        self.state = "device"
        self.stay_on = "0"
        self.delay_sec = 0.0
        self.is_awake = True
        self.can_wake = True
        self.has_two_displays = False
        self.is_old = False  # before Android 7, the shell has a terminal
        self.app = App()
        self.touches: list[tuple[float, ...]] = []
        answer = self._answer

        class Handler(socketserver.BaseRequestHandler):
            """Answers one connection of an adb client."""

            def handle(self) -> None:
                with contextlib.suppress(OSError, ValueError):
                    answer(self.request)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def held(self) -> tuple[int, int]:
        """The width and height that apps and `input` see."""
        width, height = self.override or self.size
        return (height, width) if self.rotation % 2 else (width, height)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, connection: socket.socket) -> None:
        """A request is its length in four hex digits, and its text."""

        def block(status: str, text: str) -> None:
            connection.sendall(f"{status}{len(text):04x}{text}".encode())

        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection.makefile("rb") as stream:
            request = stream.read(int(stream.read(4), 16)).decode()
            if request == "host:version":
                block("OKAY", f"{41:04x}")
            elif request in ("host:devices", "host:devices-l"):
                block("OKAY", f"{SERIAL}\t{self.state}\n")
            elif request not in (f"host:tport:serial:{SERIAL}", f"host:transport:{SERIAL}"):
                block("FAIL", "device not found")
            elif self.state != "device":
                block("FAIL", f"device {self.state}")
            else:
                accepted = b"OKAY"
                if "tport" in request:  # this form also asks for the transport's id
                    accepted += (1).to_bytes(8, "little")
                connection.sendall(accepted)
                service, _, script = stream.read(int(stream.read(4), 16)).decode().partition(":")
                if service not in ("shell", "exec"):
                    block("FAIL", "closed")
                    return
                connection.sendall(b"OKAY")
                time.sleep(self.delay_sec)
                for line in script.splitlines():
                    output = b"".join(map(self._run, _commands(line)))
                    if self.is_old and service == "shell":
                        output = output.replace(b"\n", b"\r\n")
                    connection.sendall(output)

    def _run(self, words: list[str]) -> bytes:
        said = ""
        match words:
            case ["screencap", "-p"]:
                warning = _WARNING if self.has_two_displays else b""
                return warning + self._screenshot()
            case ["input", *rest]:
                self._input(rest)
            case ["echo", *rest]:
                said = " ".join(rest)
            case ["wm", "size"]:
                said = "Physical size: {}x{}".format(*self.size)
                if self.override:
                    said += "\nOverride size: {}x{}".format(*self.override)
            case ["wm", "density"]:
                said = f"Physical density: {self.density}"
            case ["dumpsys", "display"]:
                said = f"mViewports=[DisplayViewport{{valid=true, orientation={self.rotation}}}]"
            case ["dumpsys", "power"]:
                said = f"mWakefulness={'Awake' if self.is_awake else 'Asleep'}"
            case ["settings", "get", "global", "stay_on_while_plugged_in"]:
                said = self.stay_on
            case ["settings", "put", "global", "stay_on_while_plugged_in", value]:
                self.stay_on = value
            case ["svc", "power", "stayon", "true"]:
                self.stay_on = "7"
            case ["am", "start", *_, seed] if seed.isdecimal():
                self.app.start(int(seed))
            case ["cat", "/sdcard/progress"]:
                said = str(self.app.progress)
            case [name, *_]:
                said = f"/system/bin/sh: {name}: inaccessible or not found"
        return f"{said}\n".encode() if said else b""

    def _input(self, words: list[str]) -> None:
        match words:
            case ["tap" | "swipe" as kind, *numbers]:
                self.touches = [*self.touches[-99:], tuple(map(float, numbers[:4]))]
                if kind == "tap":
                    self.app.tap(float(numbers[0]), float(numbers[1]), self.held, self.density)
            case ["text", text]:
                self.app.typed += text.replace("%s", " ")
            case ["keyevent", "KEYCODE_BACK"]:
                self.app.back()
            case ["keyevent", "KEYCODE_HOME"]:
                self.app.depth = 0
                self.app.stray = None
            case ["keyevent", "KEYCODE_WAKEUP"]:
                if self.can_wake:
                    self.is_awake = True

    def _screenshot(self) -> bytes:
        picture = Image.new("RGB", self.held)
        data = io.BytesIO()
        if self.is_awake:
            picture = self.app.draw(self.held, self.density, time.strftime("%H:%M"))
        picture.save(data, "PNG", compress_level=1)
        return data.getvalue()


def _commands(line: str) -> list[list[str]]:
    """Words as a shell splits them. A semicolon outside quotes ends a command."""
    commands = []
    start = 0
    quote = ""
    for i, character in enumerate(f"{line};"):
        if character == ";" and not quote:
            commands.append(shlex.split(line[start:i]))
            start = i + 1
        elif character in "'\"" and quote in ("", character):
            quote = "" if quote else character
    return commands
