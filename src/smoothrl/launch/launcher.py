"""Choosing where a job's roles run: in a fleet, in processes of their own, or all in this one."""

from collections.abc import Sequence
from contextlib import ExitStack

from smoothrl.launch.listening import DEFAULT_PORT, listening, showing_simulation
from smoothrl.launch.monitored import monitored
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.processes import wall_clock
from smoothrl.launch.resolve import without_effect
from smoothrl.launch.sim import many_robots, one_robot
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.records.events import Emit, Logger
from smoothrl.run.job import Job, Training


def launch(
    job: Job,
    lock: int | None,
    progress: bool,
    afterwards: ExitStack,
    ray: str | None = None,
    loggers: Sequence[Logger] = (),
    overrides: Overrides | None = None,
) -> None:
    """The dashboard lasts until `afterwards` unwinds, so that it can show the run's summary."""
    config = job.config
    has_fleet = isinstance(job, Training) and (config.is_fleet or bool(ray))
    if has_fleet:
        from smoothrl.launch import fleet  # whose web server is slow to import

        fleet.check(config)
    warnings = []
    if overrides:
        loggers = [overrides, *loggers]
        warnings += overrides.warnings()
    if isinstance(job, Training):
        warnings += without_effect(config, has_fleet, bool(ray))

    with monitored(job, lock, progress, loggers, has_fleet, afterwards) as (controller, emit):
        for text in warnings:
            emit(events.Warning(text))
        if isinstance(job, Training) and has_fleet:
            fleet.launch(job, emit, controller, afterwards, ray)
        elif config.timing.clock == "wall":
            with listening(job, controller, emit, afterwards, {}):
                wall_clock.launch(job, emit, controller)
        elif isinstance(job, Training):
            _train_in_this_process(job, emit, controller, afterwards, progress)
        else:
            one_robot.launch(job, emit, controller)


def _train_in_this_process(
    job: Training, emit: Emit, controller: RunController, afterwards: ExitStack, progress: bool
) -> None:
    has_stated_port = job.config.control.port not in (0, DEFAULT_PORT)
    with ExitStack() as stack:
        if progress or has_stated_port:  # otherwise nobody would learn the dashboard's address
            stack.enter_context(showing_simulation(job, controller, emit, afterwards))
        if job.config.environment.num_envs > 1:
            many_robots.launch(job, emit, controller)
        else:
            one_robot.launch(job, emit, controller)
