"""pick-place of benchmarks/learned on the wall clock, with the simulation as a separate ROS 2 node.

python benchmarks/ros.py [--out DIR] trains as the `wall-clock` run there does, with its seed, its
start states and its demonstrations, and fails if it ends over 5 points under that run.

In training the node takes one step for each command, as the simulation does without ROS. The head
is then also tried against a node that steps on a timer of its own, as a real robot's driver does.
"""

import argparse
import contextlib
import json
import os
import queue
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parent / "learned"))

import suite

import smoothrl
from smoothrl.adapters.ros.env import open_node
from smoothrl.config.settings import merge

TASK, SEED, TRIALS, CONTROL_HZ = "pick-place", 201, 100, 30

_ARRAY = "std_msgs/Float64MultiArray"
_FIGURES = ("success", "trials", "ticks", "missed_ticks", "late_chunks")
# A timer that kept our exact rate would also keep one phase, and so might be lucky in it.
_TIMER_SEC = 1 / CONTROL_HZ / 1.002
_ROBOT = {
    "name": "ros",
    "sim": True,
    "action_mode": "delta",
    "action_low": -1,
    "action_high": 1,
    "max_frames": suite.TASKS[TASK].frames,
    "end_on_success": True,
    "kwargs": {
        "observations": {"state": "/sawyer/state"},
        "commands": {"topic": "/sawyer/command", "axes": ["x", "y", "z", "grip"]},
        "reset": {"topic": "/sawyer/reset", "settle_sec": 0.1},
        "success": {"topic": "/sawyer/success"},
        "stale_sec": 2,
        "connect_timeout_sec": 60,
    },
}


def simulate(on_a_timer: bool) -> None:
    """The node. As without ROS, nothing moves before the first command or after a success."""
    robot, node, inbox = suite.robot(TASK), open_node(2), queue.SimpleQueue[Any]()
    state, is_success, command = robot.reset(seed=0)[0], False, None
    node.subscribe("/sawyer/command", _ARRAY, lambda message: inbox.put(message.data), 10)
    node.subscribe("/sawyer/reset", "std_msgs/Int64", lambda message: inbox.put(message.data), 10)
    states = node.advertise("/sawyer/state", _ARRAY)
    successes = node.advertise("/sawyer/success", "std_msgs/Bool")
    due = time.monotonic()
    while True:
        try:
            message = inbox.get(timeout=max(0, due - time.monotonic()))
        except queue.Empty:
            moves, due = on_a_timer, max(due + _TIMER_SEC, time.monotonic())
        else:
            if isinstance(message, int):
                state, is_success, command = robot.reset(seed=message)[0], False, None
                continue
            moves, command = True, message.astype(np.float32)
            if on_a_timer:  # on which the newest command stands
                continue
        if moves and command is not None and not is_success:
            state, _, _, _, info = robot.step(command)
            is_success = info["is_success"]
        states.publish({"data": state.tolist()})
        successes.publish({"data": is_success})


@contextlib.contextmanager
def simulation(stepping: str) -> Iterator[None]:
    with subprocess.Popen([sys.executable, __file__, "--node", stepping]) as node:
        try:
            yield
        finally:
            node.kill()


def trials(out: Path, stepping: str) -> dict[str, Any]:
    with simulation(stepping):
        result = smoothrl.evaluate(out, episodes=TRIALS, progress=False)
    return {name: result[name] for name in _FIGURES}


def train(out: Path) -> dict[str, Any]:
    timing = {"clock": "wall", "control_hz": CONTROL_HZ, "budget": 5, "latency_ms": 150}
    stated = {"timing": timing, "eval": {"episodes": 0}, "control": {"port": 0}}
    stated["train"] = {"seed": SEED, "demos": [str(suite.demos(TASK))]}
    config = merge(suite.settings(TASK) | {"environment": _ROBOT}, stated)
    with simulation("command"):
        summary = smoothrl.improve(config=config, out=out, progress=False)
    return {name: summary[name] for name in _FIGURES[2:]}


def without_ros() -> float:
    lines = (suite.HERE.parents[1] / "docs" / "learned" / "raw.jsonl").read_text().splitlines()
    runs = {run["run"]: run for run in map(json.loads, lines)}
    return runs[f"wall-clock {TASK} {SEED}"]["final"]["success"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/ros"))
    parser.add_argument("--node", choices=("command", "timer"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
    if arguments.node:
        simulate(on_a_timer=arguments.node == "timer")
    print("training:", train(arguments.out), flush=True)
    print("a step for each command:", final := trials(arguments.out, "command"), flush=True)
    print("steps on a timer:", trials(arguments.out, "timer"))
    print("without ROS:", without_ros())
    sys.exit(round(100 * (without_ros() - final["success"])) > 5)


if __name__ == "__main__":
    main()
