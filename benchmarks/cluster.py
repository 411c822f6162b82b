"""The throw on a Ray cluster of two nodes while a worker is killed, beside the same in one process.

The cluster lives in a network namespace with no route out, so this needs root and iproute2.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).parents[1] / "tests" / "support"
sys.path.insert(0, str(SUPPORT))
from network import Host
from smoothrl.storage.run_folder import RunFolder


def kill_a_worker(host: Host) -> None:
    """Its Ray actor, which takes the worker with it."""
    for pid in subprocess.check_output(["ip", "netns", "pids", host.name], text=True).split():
        if b"child\0worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
            actor = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]
            os.kill(int(actor), signal.SIGKILL)
            return
    sys.exit("there is no worker to kill")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    print(
        "| Seed | Where | Nodes | Workers replaced | Episodes | Base | Final "
        "|\n|---|---|---|---|---|---|---|"
    )
    with Host("ray") as host, tempfile.TemporaryDirectory() as scratch:
        cluster = host.start(SUPPORT / "ray_cluster.py", stdout=subprocess.PIPE, text=True)
        on_ray = ["--ray", cluster.stdout.readline().strip(), "async.rollout_workers=2"]
        for seed in parser.parse_args().seeds:
            for where, options in (("Ray", on_ray), ("one process", [])):
                run = RunFolder(Path(scratch, f"{where}-{seed}"))
                command = [
                    "-m",
                    "smoothrl",
                    "demo",
                    "--json",
                    "--out",
                    run.path,
                    *("train.algorithm=smoothrl", f"train.seed={seed}"),
                ]
                process = host.start(
                    *command, *options, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
                while options and len(run.training) < 120 and process.poll() is None:
                    time.sleep(0.2)
                if options:
                    kill_a_worker(host)
                summary, log = (
                    json.loads(process.communicate()[0]),
                    (run.path / "logs/run.log").read_text(),
                )
                nodes = {line.split()[-1] for line in log.splitlines() if " runs on " in line}
                print(
                    f"| {seed} | {where} | {len(nodes) or 1} | "
                    f"{log.count('restarted the worker')} | "
                    f"{summary['episodes']} | {summary['base']['success']:.1%} | "
                    f"{summary['final']['success']:.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
