"""All three roles in this process, on the virtual clock."""

import threading
from collections.abc import Callable

from smoothrl.core.interfaces import Message
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import make_handler
from smoothrl.robot.session import Job, Surroundings, run_robot
from smoothrl.wire.inline import InlineChannel


def launch(job: Job, parts: Parts, emit: Callable[[Message], None]) -> None:
    clock = VirtualClock()
    with parts.open_env(job.config) as env:
        inference = InlineChannel(make_handler("inference", job, parts, emit), clock)
        learner = (
            InlineChannel(make_handler("learner", job, parts, emit), clock) if job.learns else None
        )
        run_robot(job, env, Surroundings(clock, inference, learner, emit, threading.Event()))
