"""The throw on the wall clock, with robot, server and learner on three hosts and a bad network.

The hosts are network namespaces, so this needs root, iproute2 and nftables. It takes half an hour.
"""

import argparse
import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from network import Host, certificate, join
from smoothrl.storage.run_folder import RunFolder

ROBOT, SERVER, LEARNER = "10.77.0.1", "10.77.0.2", "10.77.0.3"
DELAY_MS, JITTER_MS, LOSS_PERCENT, PARTITION_SEC = 50, 20, 5, 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--cut-at", type=int, default=100, help="training episodes")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    os.environ["SMOOTHRL_TOKEN"] = secrets.token_hex(16)
    with contextlib.ExitStack() as stack:
        folder = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        hosts = [stack.enter_context(Host(name)) for name in ("robot", "server", "learner")]
        robot, server, learner = hosts
        for host, address in ((server, SERVER), (learner, LEARNER)):
            join(robot, ROBOT, host, address, DELAY_MS, JITTER_MS)
        for host in hosts:
            host.lose(LOSS_PERCENT)
        cert, key = certificate(folder, SERVER, LEARNER)
        config = {
            "environment": {"name": "throw"},
            "model": {"path": f"wss://{SERVER}:8000", "ca_file": str(cert)},
            "timing": {"clock": "wall"},
            "train": {"algorithm": "smoothrl", "seed": 201},
            "fleet": {"ca_file": str(cert)},
            "control": {"host": LEARNER, "tls_cert": str(cert), "tls_key": str(key)},
            "realtime": {"priority": 50},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        same = ["--config", "config.yaml", "--json", *arguments.overrides]
        options = {"cwd": folder, "stdout": subprocess.PIPE}
        tls = ["--host", SERVER, "--tls-cert", cert, "--tls-key", key]
        server.start("-m", "smoothrl", "serve", "--model", "throw", *tls)
        training = learner.start(
            "-m", "smoothrl", "train", "--out", "run", "async.rollout_workers=0", *same, **options
        )
        agent = robot.start(
            "-m", "smoothrl", "agent", "--learner", f"wss://{LEARNER}:8001", *same, **options
        )
        run = RunFolder(folder / "run")
        while len(run.training) < arguments.cut_at and agent.poll() is None:
            time.sleep(1)
        learner.lose(100)
        time.sleep(PARTITION_SEC)
        spooled = len(list(folder.glob("runs/agents/*/*/recordings/*/*.mcap")))
        learner.lose(LOSS_PERCENT)
        did, summary = (json.loads(process.communicate()[0]) for process in (agent, training))
        report(run, summary, did, spooled)


def report(run: RunFolder, summary: dict, did: dict, spooled: int) -> None:
    sets = run.all_recordings()
    starts = [s.read(i, observations=False).started_unix_ns for s in sets for i in range(len(s))]
    figures = {
        "base": summary["base"]["success"],
        "final": summary["final"]["success"],
        "episodes run": did["episodes"],
        "spooled in the partition": spooled,
        "recorded": len(starts),
        "distinct": len(set(starts)),
        "learned from": summary["episodes"],
        **{key: summary[key] for key in ("ticks", "missed_ticks", "starved_ticks", "late_chunks")},
        "tick lateness": summary["tick_lateness_ms"],
        "minutes": round(summary["wall_s"] / 60),
    }
    print("\n".join(f"{name}: {value}" for name, value in figures.items()))
    is_once = did["episodes"] == len(starts) == len(set(starts))
    sys.exit(not is_once or summary["missed_ticks"] > 0 or summary["final"]["success"] < 0.85)


if __name__ == "__main__":
    main()
