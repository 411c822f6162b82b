"""From each cause to the robot's safe_stop(), at 30 Hz, and until no process is left."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faulty import descendants, is_alive, read_journal, settings

from smoothrl.monitoring import client

SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "a killed parent": signal.SIGKILL}
CAUSES = ("POST /estop", "an input", "an exception", *SIGNALS)


def pressed() -> bool:
    return Path("pressed").exists()


def trial(cause: str, folder: Path, rng: random.Random) -> tuple[float, int, float]:
    """Seconds to the safe stop, commands after the cause, and seconds until all has ended."""
    journal = folder / "journal"
    stated = settings(
        "Journalled",
        30,
        f"environment.kwargs.journal={journal}",
        "safety.estop_input=stops:pressed",
    )
    command = [sys.executable, "-m", "smoothrl", "train", "--out", "run", *stated]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=folder, **quiet) as process:
        try:
            while len(read_journal(journal)) < 10 and process.poll() is None:
                time.sleep(0.1)
            pids = [process.pid, *descendants(process.pid).values()]
            client.call(str(folder / "run"), "/status")
            time.sleep(rng.random())
            caused = time.monotonic()
            if cause in SIGNALS:
                process.send_signal(SIGNALS[cause])
            elif cause == "POST /estop":
                client.call(str(folder / "run"), "/estop", {})
            else:
                (folder / ("pressed" if cause == "an input" else "journal.fail")).touch()
            if cause in CAUSES[:2]:  # these leave the run waiting
                time.sleep(1)
                process.terminate()
            while any(map(is_alive, pids)) and time.monotonic() < caused + 20:
                time.sleep(0.01)
            gone = time.monotonic() - caused
        finally:
            process.kill()
    after = [(call, when) for call, when, _ in read_journal(journal) if when > caused]
    if [call for call, _ in after].index("safe_stop") != len(after) - 1:
        sys.exit(f"something followed the safe stop: {after}")
    return after[-1][1] - caused, len(after) - 1, gone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials, rng = parser.parse_args().trials, random.Random(0)
    print("| Cause | Safe stop, at worst | Most commands after the cause | No process left |")
    print("|---|---|---|---|")
    for cause in CAUSES:
        results = []
        for _ in range(trials):
            with tempfile.TemporaryDirectory() as folder:
                results.append(trial(cause, Path(folder), rng))
        stop_sec, commands, gone_sec = map(max, zip(*results, strict=True))
        gone = "it waits" if cause in CAUSES[:2] else f"{gone_sec:.1f} s"
        print(f"| {cause} | {1000 * stop_sec:.0f} ms | {commands} | {gone} |", flush=True)


if __name__ == "__main__":
    main()
