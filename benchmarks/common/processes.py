"""Starting the processes that an experiment needs, and finding those of a run."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from benchmarks.harness.environments import ROOT

SMOOTHRL = (sys.executable, "-m", "smoothrl")
OPENPI = ROOT / "examples" / "openpi"


@contextlib.contextmanager
def running(command: Sequence[Any], **options: Any) -> Iterator[subprocess.Popen]:
    """A process that is killed as the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def announcing(command: Sequence[Any]) -> Iterator[str]:
    """A server whose first line of output ends with its address, which this gives."""
    with running(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().split()[-1]


def stock_openpi_server(seed: int) -> contextlib.AbstractContextManager[str]:
    return announcing([sys.executable, OPENPI / "stock_server.py", "--port=0", f"--seed={seed}"])


def roles(pid: int) -> dict[str, int]:
    """The id of each of a run's processes, by its role. `pid` is the launcher's."""
    found = {"launcher": pid}
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error, IndexError):  # it is starting, or has died
            found[child.cmdline()[3]] = child.pid
    return found


def family(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def memory_bytes(pid: int) -> int:
    """Of a process and its descendants, with what they share counted once."""
    return sum(member.memory_full_info().pss for member in family(pid))
