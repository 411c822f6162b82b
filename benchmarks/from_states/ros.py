"""The `wall-clock` run of pick-place, with the simulation as a separate ROS 2 node.

In training the node takes one step for each command, as the simulation does without ROS. The head
is then also tried against a node that steps on a timer of its own, as a real robot's driver does.
"""

import os
import queue
import tempfile
import time
from typing import Any

import numpy as np

import smoothrl
from benchmarks.common.figures import learned, trials
from benchmarks.common.processes import running
from benchmarks.from_states import suite
from benchmarks.from_states.robots import make_robot
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures
from smoothrl.adapters.ros.versions import open_node
from smoothrl.config.settings import merge

TASK = "pick-place"
CONTROL_HZ = 30

_ARRAY = "std_msgs/Float64MultiArray"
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


class Simulation:
    """The node. As without ROS, nothing moves before the first command or after a success."""

    def __init__(self) -> None:
        self._robot = make_robot(TASK)
        self._node = open_node(2)
        self._inbox = queue.SimpleQueue[Any]()
        self._reset(0)
        for topic, kind in (("/sawyer/command", _ARRAY), ("/sawyer/reset", "std_msgs/Int64")):
            self._node.subscribe(topic, kind, lambda message: self._inbox.put(message.data), 10)
        self._states = self._node.advertise("/sawyer/state", _ARRAY)
        self._successes = self._node.advertise("/sawyer/success", "std_msgs/Bool")

    def spin(self, on_a_timer: bool) -> None:
        due = time.monotonic()
        while True:
            try:
                message = self._inbox.get(timeout=max(0, due - time.monotonic()))
            except queue.Empty:
                due = max(due + _TIMER_SEC, time.monotonic())
                if on_a_timer:
                    self._step()
                self._publish()
                continue
            if isinstance(message, int):
                self._reset(message)
                continue
            self._command = message.astype(np.float32)
            if not on_a_timer:
                self._step()
                self._publish()

    def _reset(self, seed: int) -> None:
        self._state, _ = self._robot.reset(seed=seed)
        self._is_success = False
        self._command = None

    def _step(self) -> None:
        if self._command is not None and not self._is_success:
            self._state, *_, info = self._robot.step(self._command)
            self._is_success = info["is_success"]

    def _publish(self) -> None:
        self._states.publish({"data": self._state.tolist()})
        self._successes.publish({"data": self._is_success})


def simulate(on_a_timer: bool) -> None:
    Simulation().spin(on_a_timer)


def run(seed: int) -> Figures:
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
    stated = {
        "timing": {"clock": "wall", "control_hz": CONTROL_HZ, "budget": 5, "latency_ms": 150},
        "train": {"seed": seed, "demos": [str(suite.demos(TASK))]},
        "eval": {"episodes": 0},
        "control": {"port": 0},
    }
    config = merge(suite.settings(TASK) | {"environment": _ROBOT}, stated)
    by_command = child.command("from_states.ros:simulate", False)
    on_a_timer = child.command("from_states.ros:simulate", True)
    with tempfile.TemporaryDirectory() as out:
        with running(by_command):
            summary = smoothrl.improve(config=config, out=out, progress=False)
        with running(by_command):
            figures = learned(out, summary)
        with running(on_a_timer):
            return figures | {"on_a_timer": trials(out)}
