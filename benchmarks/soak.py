"""Half an hour of training on the wall clock, recording three cameras of noise at 30 Hz.

Replay is small, so that it is full after two minutes. The recordings take about 0.2 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faulty import descendants, settings

from smoothrl.monitoring import client


def usage(pid: int) -> tuple[float, int]:
    """Resident megabytes, and open descriptors."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = 60 * parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as run:
        stated = settings("Filmed", 30, "train.replay_size=400", "logging.save_interval_sec=60")
        command = [sys.executable, "-m", "smoothrl", "train", "--json", "--out", run, *stated]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            try:
                time.sleep(seconds / 10)
                pids = {"launcher": process.pid, **descendants(process.pid)}
                samples = []
                for _ in range(90):
                    time.sleep(seconds / 100)
                    samples.append({role: usage(pid) for role, pid in pids.items()})
                    client.call(run, "/status")
                client.call(run, "/stop", {})
                summary = json.loads(process.communicate()[0])
            finally:
                process.kill()
        gigabytes = sum(path.stat().st_size for path in Path(run).rglob("*.mcap")) / 2**30
    print(
        "| Process | Most memory in the second tenth | In the sixth | In the last | Most "
        "descriptors |"
    )
    print("|---" * 5 + "|")
    for role in pids:
        spans = [[sample[role] for sample in samples[i : i + 10]] for i in (0, 40, 80)]
        memory = " | ".join(f"{max(mb for mb, _ in span):.1f} MB" for span in spans)
        print(f"| {role} | {memory} | {', '.join(str(max(n for _, n in s)) for s in spans)} |")
    names = (
        "episodes",
        "ticks",
        "missed_ticks",
        "starved_ticks",
        "outlier_ticks",
        "tick_lateness_ms",
    )
    print({name: summary[name] for name in names}, f"{gigabytes:.1f} GB recorded")


if __name__ == "__main__":
    main()
