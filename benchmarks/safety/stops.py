"""From each cause to the robot's safe_stop(), at 30 Hz, and until no process is left."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common.processes import SMOOTHRL, roles, running
from benchmarks.harness.experiment import Figures
from benchmarks.safety.faulty import Journalled, read_journal, settings
from smoothrl.monitoring import client

_SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "A killed launcher": signal.SIGKILL}
_FILES = {"A hardware input": "pressed", "An exception in `step`": "journal.fail"}
_ESTOP = "`POST /estop`"
_LEAVE_THE_RUN_ALIVE = (_ESTOP, "A hardware input")
_TRIALS = 5
_PATIENCE_SEC = 20  # for every process to exit


def pressed() -> bool:
    return Path("pressed").exists()


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def bring_about(cause: str, process: subprocess.Popen, folder: Path) -> None:
    if cause in _SIGNALS:
        process.send_signal(_SIGNALS[cause])
    elif cause in _FILES:
        (folder / _FILES[cause]).touch()
    else:
        client.call(str(folder / "run"), "/estop", {})


def trial(cause: str, folder: Path, rng: random.Random) -> Figures:
    journal = folder / "journal"
    stated = settings(
        Journalled,
        30,
        f"environment.kwargs.journal={journal}",
        f"safety.estop_input={__name__}:pressed",
    )
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with running([*SMOOTHRL, "train", "--out", "run", *stated], cwd=folder, **quiet) as process:
        while len(read_journal(journal)) < 10 and process.poll() is None:
            time.sleep(0.1)
        pids = roles(process.pid).values()
        client.call(str(folder / "run"), "/status")
        time.sleep(rng.random())
        caused = time.monotonic()
        bring_about(cause, process, folder)
        if cause in _LEAVE_THE_RUN_ALIVE:
            time.sleep(1)
            process.terminate()
        while any(map(is_alive, pids)) and time.monotonic() < caused + _PATIENCE_SEC:
            time.sleep(0.01)
        exit_sec = time.monotonic() - caused
    *commands, last = [entry for entry in read_journal(journal) if entry.when > caused]
    if last.call != "safe_stop" or any(entry.call == "safe_stop" for entry in commands):
        sys.exit(f"the one safe stop did not come last: {[*commands, last]}")
    figures = {"stop_ms": 1000 * (last.when - caused), "commands": len(commands)}
    if cause not in _LEAVE_THE_RUN_ALIVE:
        figures["exit_sec"] = exit_sec
    return figures


def run(count: int = _TRIALS) -> Figures:
    rng = random.Random(0)
    rows = []
    for cause in (_ESTOP, *_FILES, *_SIGNALS):
        trials = []
        for _ in range(count):
            with tempfile.TemporaryDirectory() as folder:
                trials.append(trial(cause, Path(folder), rng))
        worst = {key: max(figures[key] for figures in trials) for key in trials[0]}
        rows.append({"cause": cause, **worst})
    return {"rows": rows}
