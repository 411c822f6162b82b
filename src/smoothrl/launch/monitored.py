"""Everything that watches and steers a job, in the launcher's own process."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from smoothrl.config.secrets import hidden
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.monitoring import keys
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.detecting import DetectorLog
from smoothrl.monitoring.loggers.backends import Backends
from smoothrl.monitoring.loggers.learning_log import LearningLog
from smoothrl.monitoring.loggers.log import RunLog
from smoothrl.monitoring.loggers.terminal import Terminal
from smoothrl.monitoring.loggers.webhook import Webhook
from smoothrl.monitoring.operator.actions import TAKEOVER
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.snapshot import StatusFile
from smoothrl.monitoring.verdicts import LateMarks, VerdictDisplay
from smoothrl.records import events
from smoothrl.records.assignment import EPISODE_PHASES
from smoothrl.records.events import Emit, Logger
from smoothrl.run.job import FleetWork, Job, Training, Trials
from smoothrl.storage import latch
from smoothrl.storage.disk_budget import DiskBudget
from smoothrl.storage.files import check_not_moved
from smoothrl.storage.run_folder import RunFolder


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
    config = job.config
    run = job.run
    if job.moves:
        _check_not_latched(run)
    position = Progress(_plan_of(job))
    loggers: list[Logger] = []

    def emit(event: events.Event) -> None:
        for logger in (*others, *loggers):
            logger.log(event)

    with contextlib.ExitStack() as stack:
        log_file = run.log_file(config.logging)
        log = stack.enter_context(RunLog(log_file, config.logging))
        webhook = stack.enter_context(Webhook(config.monitors.webhook, run.id, log.log))
        own_set = job.set_name if isinstance(job, Trials) else None
        controller = RunController(config, run, job.learns, emit, lock, position, own_set)
        is_run_folder = not isinstance(job, FleetWork)  # an agent's only holds episodes a while
        standing = controller.standing if is_run_folder else None
        terminal = stack.enter_context(Terminal(position, progress, standing))
        if (has_fleet or not job.takes_help) and TAKEOVER in controller.actions:
            controller.actions.remove(TAKEOVER)
        loggers += [log, position, terminal, webhook, controller]

        if is_run_folder and lock is not None:
            status = (afterwards or stack).enter_context(StatusFile(run, controller.own_status))
            loggers.append(status)
            stack.callback(status.write)
        stack.enter_context(controller)
        if is_run_folder:
            loggers.append(LateMarks(run, emit))
        if config.control.operator:
            loggers.append(VerdictDisplay(emit, has_numbers=is_run_folder))
        if is_run_folder and config.logging.max_disk_gb:
            budget = DiskBudget(run, config.logging.max_disk_gb, job.is_scored, emit)
            loggers.append(stack.enter_context(budget))
        if isinstance(job, Training):
            backends = _backends(job, log_file.parent, controller, emit)
            loggers += [stack.enter_context(backends), LearningLog(run.metrics_file)]
            loggers.append(DetectorLog(run, emit))

        try:
            if config.timing.clock == "wall" or has_fleet:
                _listen_for_keys(job, controller, emit, has_fleet, stack)
            if controller.has_keys and config.control.operator and job.moves and not has_fleet:
                attending = terminal.attending(controller.screen, controller.actions)
                controller.has_panel = stack.enter_context(attending)
            yield controller, emit
        except Exception as error:
            if controller.is_accepted and isinstance(error, SmoothRLError):
                webhook.log(events.Alert(f"the run has ended: {error}"))
            check_not_moved(run.path)  # which is then the cause, whatever has failed first
            raise


def _check_not_latched(run: RunFolder) -> None:
    if reason := latch.reason(run.path):
        raise SafetyStop(
            f"{run.path} is latched by an emergency stop ({reason}); once the robot is safe, run "
            f"'smoothrl estop --reset {run.quoted}'"
        )


def _backends(job: Training, folder: Path, controller: RunController, emit: Emit) -> Backends:
    config = job.config
    about = events.RunInfo(job.run.id, job.run.path, folder, hidden(config.to_message()))
    return Backends(config.logging.backends, about, controller.metrics, emit)


def _listen_for_keys(
    job: Job, controller: RunController, emit: Emit, has_fleet: bool, stack: contextlib.ExitStack
) -> None:
    if job.config.control.keys:
        controller.has_keys = stack.enter_context(keys.listening(controller, emit))
    if not (controller.has_keys or has_fleet):
        _check_needs_no_keys(job)


def _plan_of(job: Job) -> Plan:
    if isinstance(job, Trials):
        return Plan(job.episodes, phases=(job.phase,))
    if isinstance(job, FleetWork):
        return Plan(None, None, phases=EPISODE_PHASES)
    run = job.run
    return Plan.of_training(
        job.config, lambda name: run.recordings(name).summaries(), run.registry().final
    )


def _check_needs_no_keys(job: Job) -> None:
    if job.takes_help and job.config.intervention.source == "keyboard":
        raise InputError(
            "intervention.source=keyboard reads the run's terminal; start the run in the "
            "foreground of one, with control.keys=true"
        )
