"""The `smoothrl` command, on the table's clock: python -m benchmarks.afternoon.shared_clock ARGS

It differs in one thing. The roles take turns in this process, and none waits for real time. So each
chunk takes exactly its budget, and the learner is done with an episode before the next one starts.
The config, the keys, the verdicts and the way home are those of hardware.
"""

from smoothrl.cli.main import main
from smoothrl.core.timing import VirtualClock
from smoothrl.launch.objects import make_inference, open_env
from smoothrl.launch.processes import wall_clock
from smoothrl.launch.roles import answering, make_trainer
from smoothrl.monitoring.controller import RunController
from smoothrl.records import signals
from smoothrl.records.events import Emit
from smoothrl.robot.context import RobotContext
from smoothrl.robot.sessions import run_robot
from smoothrl.run.commands import CommandState
from smoothrl.run.job import Job, Training
from smoothrl.transport.inline import InlineChannel


def launch(job: Job, emit: Emit, controller: RunController) -> None:
    clock = VirtualClock()
    commands = CommandState(job.config, emit, can_wait=True)

    def give(command: signals.RunCommand) -> None:
        answer = commands.acknowledge(command)
        if command.id is not None:
            emit(answer)

    controller.connect(give)
    with open_env(job.config.environment, job.env, job.learns) as env:
        inference = InlineChannel(make_inference(job.config, job.base, emit).handle, clock)
        learner = None
        if isinstance(job, Training):
            learner = InlineChannel(answering(make_trainer(job, emit)), clock)
        run_robot(job, env, RobotContext(clock, inference, learner, emit, commands))


if __name__ == "__main__":
    wall_clock.launch = launch
    main()
