"""One simulation, with every role in this process, on the virtual clock."""

from smoothrl.core.timing import VirtualClock
from smoothrl.launch.objects import make_inference, open_env
from smoothrl.launch.roles import answering, make_scorer, make_trainer
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.robot.context import RobotContext
from smoothrl.robot.sessions import run_robot
from smoothrl.run.commands import CommandState
from smoothrl.run.job import Job, Training
from smoothrl.transport.inline import InlineChannel


def launch(job: Job, emit: Emit, controller: RunController) -> None:
    clock = VirtualClock()
    commands = CommandState(job.config, emit, can_wait=False)
    scorer = make_scorer(job, emit) if job.is_scored else None

    def give(command: signals.RunCommand) -> None:
        answer = commands.acknowledge(command)
        if command.id is not None:
            emit(answer)

    def emit_and_score(event: events.Event) -> None:
        emit(event)
        if scorer and isinstance(event, events.EpisodeEnded | signals.RecordingsChanged):
            scorer.catch_up(job.recordings())

    controller.connect(give)
    with open_env(job.config.environment, job.env, job.learns) as env:
        inference = InlineChannel(make_inference(job.config, job.base, emit).handle, clock)
        trainer = make_trainer(job, emit) if isinstance(job, Training) else None
        learner = InlineChannel(answering(trainer), clock) if trainer else None
        try:
            run_robot(job, env, RobotContext(clock, inference, learner, emit_and_score, commands))
        except KeyboardInterrupt:
            if trainer:
                trainer.close()
            raise
