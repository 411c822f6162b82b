"""The throw on a Ray cluster of two nodes while a worker is killed, beside the same in one process.

The cluster lives in a network namespace with no route out, so this needs root and iproute2.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import Figures
from smoothrl.storage.run_folder import RunFolder
from tests.support.network import Host

_CLUSTER = ROOT / "tests" / "support" / "ray_cluster.py"
_KILL_AFTER = 120  # episodes
_EPISODES = 300  # the default, all of which must be learned from in spite of the kill


def kill_a_worker(host: Host) -> None:
    """Its Ray actor, which takes the worker with it."""
    for pid in subprocess.check_output(["ip", "netns", "pids", host.name], text=True).split():
        process = psutil.Process(int(pid))
        if process.cmdline()[3:4] == ["worker"]:
            process.parent().kill()
            return
    sys.exit("there is no worker to kill")


def start_training(host: Host, out: Path, seed: int, *options: str) -> subprocess.Popen:
    command = ["-m", "smoothrl", "demo", "--json", "--out", out]
    settings = ["train.algorithm=smoothrl", f"train.seed={seed}", *options]
    return host.start(*command, *settings, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def train_on_ray(host: Host, address: str, out: Path, seed: int) -> Figures:
    process = start_training(host, out, seed, "--ray", address, "async.rollout_workers=2")
    while len(RunFolder(out).training) < _KILL_AFTER and process.poll() is None:
        time.sleep(0.2)
    kill_a_worker(host)
    summary = json.loads(process.communicate()[0])
    if "restarted the worker" not in (out / "logs/run.log").read_text():
        sys.exit("the worker was not replaced")
    if summary["episodes"] != _EPISODES:
        sys.exit(f"the run learned from {summary['episodes']} episodes")
    return summary


def run(seed: int) -> Figures:
    with Host("ray") as host, tempfile.TemporaryDirectory() as folder:
        cluster = host.start(_CLUSTER, stdout=subprocess.PIPE, text=True)
        on_ray = train_on_ray(host, cluster.stdout.readline().strip(), Path(folder, "ray"), seed)
        alone = json.loads(start_training(host, Path(folder, "alone"), seed).communicate()[0])
    return {"base": on_ray["base"], "final": on_ray["final"], "in_one_process": alone["final"]}
