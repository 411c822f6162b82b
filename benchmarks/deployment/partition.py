"""The throw on the wall clock, with robot, server and learner on three hosts and a bad network.

The hosts are network namespaces, so this needs root, iproute2 and nftables. It takes half an hour.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common.timing import tick_figures
from benchmarks.harness.experiment import SEEDS, Figures
from smoothrl.storage.run_folder import RunFolder
from tests.support.network import Host, certificate, join

_ROBOT = "10.77.0.1"
_SERVER = "10.77.0.2"
_LEARNER = "10.77.0.3"
_DELAY_MS = 50  # each way
_JITTER_MS = 20
_LOSS_PERCENT = 5
_CUT_AFTER = 100  # training episodes
_PARTITION_SEC = 60


def start(
    folder: Path, robot: Host, server: Host, learner: Host
) -> tuple[subprocess.Popen, subprocess.Popen]:
    """The agent and the training, each of which ends by printing its summary."""
    cert, key = certificate(folder, _SERVER, _LEARNER)
    config = {
        "environment": {"name": "throw"},
        "model": {"path": f"wss://{_SERVER}:8000", "ca_file": str(cert)},
        "timing": {"clock": "wall"},
        "train": {"algorithm": "smoothrl", "seed": SEEDS[0]},
        "fleet": {"ca_file": str(cert)},
        "control": {"host": _LEARNER, "tls_cert": str(cert), "tls_key": str(key)},
        "realtime": {"priority": 50},
    }
    (folder / "config.yaml").write_text(json.dumps(config))

    def smoothrl(host: Host, *arguments: str) -> subprocess.Popen:
        command = ["-m", "smoothrl", *arguments, "--config", "config.yaml", "--json"]
        return host.start(*command, cwd=folder, stdout=subprocess.PIPE)

    tls = ["--host", _SERVER, "--tls-cert", cert, "--tls-key", key]
    server.start("-m", "smoothrl", "serve", "--model", "throw", *tls)
    training = smoothrl(learner, "train", "--out", "run", "async.rollout_workers=0")
    agent = smoothrl(robot, "agent", "--learner", f"wss://{_LEARNER}:8001")
    return agent, training


def cut_off(learner: Host, folder: Path) -> int:
    """Returns how many episodes the agent spooled meanwhile."""
    learner.lose(100)
    time.sleep(_PARTITION_SEC)
    spooled = len(list(folder.glob("runs/agents/*/*/recordings/*/*.mcap")))
    learner.lose(_LOSS_PERCENT)
    return spooled


def expect_each_once(run: RunFolder, episodes: int) -> None:
    starts = []
    for recordings in run.all_recordings():
        for index in range(len(recordings)):
            starts.append(recordings.read(index, observations=False).started_unix_ns)
    if not episodes == len(starts) == len(set(starts)):
        sys.exit(f"{episodes} episodes ran, and {len(set(starts))} have {len(starts)} recordings")


def run() -> Figures:
    os.environ["SMOOTHRL_TOKEN"] = secrets.token_hex(16)
    with (
        tempfile.TemporaryDirectory() as name,
        Host("robot") as robot,
        Host("server") as server,
        Host("learner") as learner,
    ):
        join(robot, _ROBOT, server, _SERVER, _DELAY_MS, _JITTER_MS)
        join(robot, _ROBOT, learner, _LEARNER, _DELAY_MS, _JITTER_MS)
        for host in (robot, server, learner):
            host.lose(_LOSS_PERCENT)
        folder = Path(name)
        agent, training = start(folder, robot, server, learner)
        run = RunFolder(folder / "run")
        while len(run.training) < _CUT_AFTER and agent.poll() is None:
            time.sleep(1)
        spooled = cut_off(learner, folder)
        episodes = json.loads(agent.communicate()[0])["episodes"]
        summary = json.loads(training.communicate()[0])
        expect_each_once(run, episodes)
    return {
        "base": summary["base"]["success"],
        "final": summary["final"]["success"],
        "episodes": episodes,
        "spooled": spooled,
        **tick_figures(summary),
    }
