"""Choosing where a job's roles run: in a fleet, in processes of their own, or all in this one."""

import contextlib
from collections.abc import Sequence

from smoothrl.launch.listening import DEFAULT_PORT, listening
from smoothrl.launch.monitored import monitored
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.processes import one_robot as processes
from smoothrl.launch.resolve import without_effect
from smoothrl.launch.sim import many_robots, one_robot
from smoothrl.records import events
from smoothrl.records.events import Logger
from smoothrl.run.job import Job, Training


def launch(
    job: Job,
    lock: int | None,
    progress: bool,
    afterwards: contextlib.ExitStack,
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
                processes.launch(job, emit, controller)
        elif isinstance(job, Training):
            with contextlib.ExitStack() as stack:
                # Without progress on the terminal, nobody would learn the dashboard's address.
                if progress or config.control.port not in (0, DEFAULT_PORT):
                    stack.enter_context(listening(job, controller, emit, afterwards, None))
                if config.environment.num_envs > 1:
                    many_robots.launch(job, emit, controller)
                else:
                    one_robot.launch(job, emit, controller)
        else:
            one_robot.launch(job, emit, controller)
