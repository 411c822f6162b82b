"""Half an hour of training on the wall clock, recording three cameras of noise at 30 Hz.

Replay is small, so that it is full after two minutes. The recordings take about 0.2 GB.
"""

import json
import subprocess
import tempfile
import time
from collections import defaultdict

import psutil

from benchmarks.common.processes import SMOOTHRL, roles, running
from benchmarks.common.timing import tick_figures
from benchmarks.harness.experiment import Figures
from benchmarks.safety.faulty import Filmed, settings
from smoothrl.monitoring import client

_SECONDS = 30 * 60
_SAMPLES = 90  # one for each hundredth of the time, after the first tenth


def run(seconds: float = _SECONDS) -> Figures:
    megabytes = defaultdict(list)
    descriptors = defaultdict(list)
    stated = settings(Filmed, 30, "train.replay_size=400", "logging.save_interval_sec=60")
    with tempfile.TemporaryDirectory() as out:
        command = [*SMOOTHRL, "train", "--json", "--out", out, *stated]
        with running(command, stdout=subprocess.PIPE) as launcher:
            time.sleep(seconds / 10)
            processes = {role: psutil.Process(pid) for role, pid in roles(launcher.pid).items()}
            for _ in range(_SAMPLES):
                time.sleep(seconds / 100)
                for role, process in processes.items():
                    megabytes[role].append(process.memory_info().rss / 2**20)
                    descriptors[role].append(process.num_fds())
                client.call(out, "/status")
            client.call(out, "/stop", {})
            summary = json.loads(launcher.communicate()[0])
    rows = []
    for role, samples in megabytes.items():
        row = {
            "process": role,
            "early_mb": max(samples[:10]),
            "midway_mb": max(samples[40:50]),
            "late_mb": max(samples[80:]),
            "descriptors": max(descriptors[role]),
        }
        rows.append(row)
    return {"episodes": summary["episodes"], **tick_figures(summary), "rows": rows}
