"""Launching a job, with everything that watches and steers it."""

import contextlib
from collections.abc import Iterator, Sequence

from smoothrl.core import events
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.events import Emit, Logger
from smoothrl.core.secrets import hidden
from smoothrl.fleet.protocol import ROUTE
from smoothrl.launch import processes, vectorised, virtual
from smoothrl.launch.listening import DEFAULT_PORT, listening
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.resolve import without_effect
from smoothrl.monitoring import keys
from smoothrl.monitoring.backends import Backends
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.learning_log import LearningLog
from smoothrl.monitoring.log import RunLog
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.snapshot import StatusFile
from smoothrl.monitoring.terminal import Terminal
from smoothrl.monitoring.webhook import Webhook
from smoothrl.robot.job import Job
from smoothrl.storage import latch
from smoothrl.storage.disk_budget import DiskBudget
from smoothrl.storage.files import check_not_moved


def launch(
    job: Job,
    lock: int | None,
    progress: bool,
    afterwards: contextlib.ExitStack,
    ray: str | None = None,
    loggers: Sequence[Logger] = (),
    overrides: Overrides | None = None,
) -> None:
    """Choose where the roles run: in a fleet, in processes of their own, or all in this one.

    The dashboard lasts until `afterwards` unwinds, so that it can show the run's summary.
    """
    config, loggers = job.config, [*filter(None, [overrides]), *loggers]
    if has_fleet := job.learns and (config.is_fleet or bool(ray)):
        from smoothrl.launch import fleet

        fleet.check(config)
    with monitored(job, lock, progress, loggers, has_fleet, afterwards) as (controller, emit):
        unread = without_effect(config, has_fleet, bool(ray)) if job.learns else []
        for text in [*(overrides.warnings() if overrides else ()), *unread]:
            emit(events.Warning(text))
        if has_fleet:
            from smoothrl.fleet.route import make_route
            from smoothrl.fleet.server import FleetServer

            server = FleetServer(config, job.run, emit)
            controller.robots = server.robots
            with listening(job, controller, emit, afterwards, {ROUTE: make_route(server)}):
                fleet.launch(job, emit, controller, server, ray)
        elif config.timing.clock == "wall":
            with listening(job, controller, emit, afterwards, {}):
                processes.launch(job, emit, controller)
        else:
            is_many = job.learns and config.environment.num_envs > 1
            with contextlib.ExitStack() as stack:
                # Without progress on the terminal, nobody would learn its address.
                if job.learns and (progress or config.control.port not in (0, DEFAULT_PORT)):
                    stack.enter_context(listening(job, controller, emit, afterwards, None))
                (vectorised if is_many else virtual).launch(job, emit, controller)


@contextlib.contextmanager
def monitored(
    job: Job,
    lock: int | None,
    progress: bool,
    others: Sequence[Logger] = (),
    has_fleet: bool = False,
    afterwards: contextlib.ExitStack | None = None,
) -> Iterator[tuple[RunController, Emit]]:
    """The run's controller, and the function that takes an event to it and to every logger."""
    config, run = job.config, job.run
    if job.moves and (latched := latch.reason(run.path)):
        raise SafetyStop(
            f"{run.path} is latched by an emergency stop ({latched}); once the robot is safe, run "
            f"'smoothrl estop --reset {run.quoted}'"
        )
    if job.trials:
        plan = Plan(job.trials.episodes, phases=(job.trials.phase,))
    elif job.robot:
        plan = Plan(None, None, phases=("base", "train", "final"))
    else:
        version = run.registry().current
        plan = Plan.of_training(config, lambda name: run.recordings(name).summaries(), version)
    with contextlib.ExitStack() as stack:

        def emit(event: events.Event) -> None:
            for logger in (*others, *loggers):
                logger.log(event)

        log = stack.enter_context(RunLog(log_file := run.log_file(config.logging), config.logging))
        webhook = stack.enter_context(Webhook(config.monitors.webhook, run.id, log.log))
        terminal = stack.enter_context(Terminal(position := Progress(plan), progress))
        own = job.trials.recordings if job.trials else None
        controller = RunController(config, run, job.learns, emit, lock, position, own)
        loggers: list[Logger] = [log, position, terminal, webhook, controller]
        if lock is not None and not job.robot:
            status = (afterwards or stack).enter_context(StatusFile(run, controller.own_status))
            loggers.append(status)
            stack.callback(status.write)
        stack.enter_context(controller)
        if (limit_gb := config.logging.max_disk_gb) and not job.robot:
            loggers.append(stack.enter_context(DiskBudget(run, limit_gb, job.is_scored, emit)))
        if job.learns and not job.robot:
            about = events.RunInfo(run.id, run.path, log_file.parent, hidden(config.to_message()))
            backends = Backends(config.logging.backends, about, controller.metrics, emit)
            loggers.append(stack.enter_context(backends))
            loggers.append(LearningLog(run.metrics_file))
        try:
            if config.timing.clock == "wall" or has_fleet:
                if config.control.keys:
                    controller.has_keys = stack.enter_context(keys.listening(controller, emit))
                needs_keys = config.intervention.source == "keyboard" and job.is_at_work
                if needs_keys and not (controller.has_keys or has_fleet):
                    raise InputError(
                        "intervention.source=keyboard reads the run's terminal; start the run in "
                        "the foreground of one, with control.keys=true"
                    )
            yield controller, emit
        except Exception as error:
            if controller.is_accepted and isinstance(error, SmoothRLError):
                webhook.log(events.Alert(f"the run has ended: {error}"))
            check_not_moved(run.path)  # which is then the cause, whatever has failed first
            raise
