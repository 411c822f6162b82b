"""Times commands, calls and requests.

A child's peak memory starts at its parent's, so this process imports nothing large.
"""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from benchmarks.common.processes import SMOOTHRL

_PATIENCE_SEC = 120.0  # for a server or a robot, even on a busy machine
_POLL_SEC = 0.01


@dataclass(frozen=True)
class Cost:
    """Processor time includes a command's children, and memory is that of the largest process."""

    sec: float
    cpu_sec: float
    mb: float


@dataclass(frozen=True)
class Server:
    """A command that listens on loopback."""

    process: subprocess.Popen
    url: str

    def ask(self, path: str, body: Any = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data)
        request.add_header("Content-Type", "application/json")
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(request) as response:
            return response.read()

    def cpu_sec(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = map(int, fields[11:13])
        return (user + system) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


class Meter:
    """It keeps every cost under the name of its row."""

    def __init__(self) -> None:
        self._costs: dict[str, list[Cost]] = {}

    def medians(self) -> dict[str, Cost]:
        return {
            name: Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))
            for name, costs in self._costs.items()
        }

    def add(self, name: str, cost: Cost) -> None:
        self._costs.setdefault(name, []).append(cost)
        print(f"{name}: {cost.sec:.3f} s, {cost.cpu_sec:.3f} of CPU, {cost.mb:.0f} MB", flush=True)

    def command(self, words: str, *arguments: Any, name: str = "") -> Cost:
        cost = cost_of([*SMOOTHRL, *words.split(), *arguments])
        self.add(name or f"`{words}`", cost)
        return cost

    def call(self, function: str, **arguments: Any) -> None:
        """In a new interpreter, so the time includes `import smoothrl`."""
        code = f"import json, sys, smoothrl; smoothrl.{function}(**json.loads(sys.argv[1]))"
        command = [sys.executable, "-c", code, json.dumps(arguments, default=str)]
        self.add(f"`{function}()`", cost_of(command))

    def request(self, server: Server, path: str, body: Any = None) -> None:
        """The first one, which finds nothing in the server's caches."""
        cpu_sec = server.cpu_sec()
        began = time.monotonic()
        server.ask(path, body)
        cost = Cost(time.monotonic() - began, server.cpu_sec() - cpu_sec, server.peak_mb())
        self.add(f"`{path.partition('?')[0]}`", cost)


def cost_of(command: Sequence[Any]) -> Cost:
    words = list(map(str, command))
    with tempfile.TemporaryFile("w+") as output:
        began = time.monotonic()
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        sec = time.monotonic() - began
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{output.read()[-2000:]}")
    return Cost(sec, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@contextlib.contextmanager
def serving(*arguments: Any, **environment: str) -> Iterator[Server]:
    """Starts a command, and waits for the first address that it prints."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(
            [*SMOOTHRL, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )

        def address() -> re.Match | None:
            said = Path(output.name).read_text()
            if process.poll() is not None:
                sys.exit(f"smoothrl {arguments[0]} has ended:\n{said}")
            return re.search(r"127\.0\.0\.1:\d+", said)

        try:
            yield Server(process, f"http://{wait_for(address)[0]}")
        finally:
            process.terminate()
            process.wait()


def wait_for(answer: Callable[[], Any]) -> Any:
    until = time.monotonic() + _PATIENCE_SEC
    while time.monotonic() < until:
        with contextlib.suppress(OSError):  # a server that is still starting
            if found := answer():
                return found
        time.sleep(_POLL_SEC)
    raise TimeoutError(f"nothing has happened in {_PATIENCE_SEC:g} s")
