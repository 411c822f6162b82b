"""The peer from a test's side."""

import itertools
import json
import os

import numpy as np
import pytest

from helpers import wait_until
from smoothrl.core.errors import Fault
from smoothrl.launch.resolve import resolve
from smoothrl.robot.driver.environments import make_env
from smoothrl.robot.preflight.startup import make_driver

DEBIAN = "/usr/lib/python3/dist-packages"
JOINTS = "sensor_msgs/JointState"
TRAJECTORY = "trajectory_msgs/JointTrajectory"
ARRAY = "std_msgs/Float64MultiArray"
TWIST = "geometry_msgs/Twist"
TRIGGER = "std_srvs/Trigger"
# In another order than the config's, and split as two drivers would split them.
ARM = {"name": ["wrist", "elbow"], "position": [0.25, 0.5], "velocity": [-1.0, -2.0]}
GRIPPER = {"name": ["finger"], "position": [0.75]}
BY_NAME = ["elbow", "finger", "wrist"]

_numbers = itertools.count()


class Robot:
    """The peer as one test's robot. Each name, which is written ~/NAME, is that test's own."""

    def __init__(self, peer, cleanup):
        self._peer = peer
        self._cleanup = cleanup
        self._prefix = f"/p{os.getpid()}_{next(_numbers)}/"
        self.streams("~/joints", JOINTS, ARM, GRIPPER)

    def __getattr__(self, method):
        def call(*arguments):
            print(json.dumps([method, *self.own(arguments)]), file=self._peer.stdin, flush=True)
            return json.loads(self._peer.stdout.readline())

        return call

    def own(self, value):
        return json.loads(json.dumps(value).replace("~/", self._prefix))

    def streams(self, topic, kind, *messages):
        self.advertise(topic, kind, "sensor")
        self.stream(topic, *messages)

    def heard(self, name, count):
        wait_until(lambda: len(self.received(name)) >= count, 20)
        return self.received(name)

    def environment(self, kind=TRAJECTORY, action_mode="position", command=None, **kwargs):
        if kind:
            self.subscribe("~/command", kind)
        stated = {
            "version": self._peer.version,
            "observations": {"state": {"topic": "~/joints", "joints": BY_NAME}},
            "commands": {"topic": "~/command", **(command or {"joints": ["wrist", "elbow"]})},
            "stale_sec": 20,
            "connect_timeout_sec": 20,
        }
        own = {"kwargs": self.own(stated | kwargs), "action_mode": action_mode}
        return {"name": "ros", "sim": True, **own}

    def driver(self, *arguments, moves=True, **kwargs):
        timing = {"clock": "wall", "control_hz": 20}
        stated = {"environment": self.environment(*arguments, **kwargs), "timing": timing}
        config = resolve([stated | {"model": {"path": "fakes:Labeller"}}])
        self.env = make_env(config.environment)
        self._cleanup.callback(self.env.close)
        return make_driver(self.env, config, moves)

    def ready(self, *arguments, **kwargs):
        (driver := self.driver(*arguments, **kwargs)).reset(7)
        return driver


def act(driver, *action):
    return driver.step(np.array(action, np.float32))


def fault_of(call):
    """The message with which it comes to fail."""
    with pytest.raises(Fault) as raised:
        wait_until(lambda: call() and False, 30)
    return str(raised.value)
