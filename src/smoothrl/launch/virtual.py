"""All three roles in this process, on the virtual clock."""

from smoothrl.core.timing import VirtualClock
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import Emit, make_inference, make_learner
from smoothrl.robot.job import Job, Surroundings
from smoothrl.robot.orders import Orders
from smoothrl.robot.session import run_robot
from smoothrl.wire.inline import InlineChannel


def launch(job: Job, parts: Parts, emit: Emit) -> None:
    clock, orders = VirtualClock(), Orders(job.config, emit, can_wait=False)
    with parts.open_env(job.config) as env:
        inference = InlineChannel(make_inference(job, parts, emit).handle, clock)
        learner = (
            InlineChannel(make_learner(job, parts, emit).handle, clock) if job.learns else None
        )
        run_robot(job, env, Surroundings(clock, inference, learner, emit, orders))
