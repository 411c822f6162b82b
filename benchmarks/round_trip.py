"""One request with three 224 x 224 images over loopback, to a model that takes no time.

Each client runs in a new process, in turns, so that none inherits another's heap or its moment.
With --lerobot PYTHON, LeRobot's own policy server is measured too.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stand_ins import observation, our_server, started

ROUNDS, CALLS = 5, 400


def measure(call: Callable[[], Any]) -> None:
    seconds = []
    for _ in range(50 + CALLS):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds[50:]))


def client(kind: str, url: str) -> None:
    obs = observation(3)
    if kind == "openpi":
        from openpi_client.websocket_client_policy import WebsocketClientPolicy

        policy = WebsocketClientPolicy(url)
    else:
        from smoothrl.config.schema import AsyncConfig, ModelConfig
        from smoothrl.policies.servers.openpi import RemoteBase

        policy = RemoteBase(ModelConfig(path=url), AsyncConfig(), print)
    measure(lambda: policy.infer(obs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lerobot", type=Path, metavar="PYTHON")
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        client(*arguments.client)
        return
    with contextlib.ExitStack() as stack:
        (ours, _), (bare, _) = map(stack.enter_context, (our_server(), started("stand_ins.py")))
        me = [sys.executable, Path(__file__).absolute(), "--client"]
        commands = {
            "openpi's | a bare echo server": [*me, "openpi", bare],
            "ours | ours": [*me, "ours", ours],
            "openpi's | ours": [*me, "openpi", ours],
        }
        turns = [*commands] * ROUNDS
        if arguments.lerobot:
            script = Path(__file__).with_name("lerobot_round_trip.py").absolute()
            turns.append("LeRobot's | LeRobot's policy server")
            commands[turns[-1]] = [arguments.lerobot.absolute(), script]
        folder, seconds = (
            stack.enter_context(tempfile.TemporaryDirectory()),
            {name: [] for name in commands},
        )
        for name in turns:
            printed = subprocess.check_output(commands[name], cwd=folder)
            seconds[name] += json.loads(printed.splitlines()[-1])
    print("| Client | Server | p50 | p99 |\n|---|---|---|---|")
    for name, measured in seconds.items():
        print(
            "| {} | {:.2f} ms | {:.2f} ms |".format(
                name, *np.quantile(measured, [0.5, 0.99]) * 1000
            )
        )


if __name__ == "__main__":
    main()
