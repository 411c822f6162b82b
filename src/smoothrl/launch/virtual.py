"""Every role in this process, on the virtual clock."""

from smoothrl.core.protocols import Message
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import Emit, make_inference, make_learner, make_scorer
from smoothrl.robot.commands import CommandState
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.session import run_robot
from smoothrl.transport.inline import InlineChannel


def launch(job: Job, parts: Parts, emit: Emit) -> None:
    clock, commands = VirtualClock(), CommandState(job.config, emit, can_wait=False)
    scorer = make_scorer(job, emit) if job.is_scored else None

    def tell(event: Message) -> None:
        emit(event)
        if scorer and ("digest" in event or "recordings_changed" in event):
            scorer.catch_up(job.recordings())

    with parts.open_env(job.config) as env:
        inference = InlineChannel(make_inference(job, parts, emit).handle, clock)
        learner = (
            InlineChannel(make_learner(job, parts, emit).handle, clock) if job.learns else None
        )
        run_robot(job, env, RobotContext(clock, inference, learner, tell, commands))
