"""Launching a job, with everything that watches and steers it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from smoothrl.core import events
from smoothrl.core.config import ControlConfig
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.events import Emit, Logger
from smoothrl.core.secrets import hidden
from smoothrl.fleet.protocol import ROUTE
from smoothrl.launch import processes, vectorised, virtual
from smoothrl.launch.overrides import Overrides
from smoothrl.launch.resolve import without_effect
from smoothrl.monitoring import keys
from smoothrl.monitoring.backends import Backends
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.log import RunLog
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.snapshot import StatusFile
from smoothrl.monitoring.webhook import Webhook
from smoothrl.robot.job import Job
from smoothrl.storage import latch
from smoothrl.storage.files import check_not_moved, write_record
from smoothrl.storage.schemas import CONTROL
from smoothrl.transport.endpoint import Endpoint

if TYPE_CHECKING:
    from smoothrl.monitoring.control_api import SocketRoutes


def launch(
    job: Job,
    lock: int | None,
    progress: bool,
    ray: str | None = None,
    loggers: Sequence[Logger] = (),
    overrides: Overrides | None = None,
) -> None:
    """Choose where the roles run: in a fleet, in processes of their own, or all in this one."""
    config, loggers = job.config, [*filter(None, [overrides]), *loggers]
    if has_fleet := job.learns and (config.is_fleet or bool(ray)):
        from smoothrl.launch import fleet

        fleet.check(config)
    with monitored(job, lock, progress, loggers, has_fleet) as (controller, emit):
        unread = without_effect(config, has_fleet, bool(ray)) if job.learns else []
        for text in [*(overrides.warnings() if overrides else ()), *unread]:
            emit(events.Warning(text))
        if has_fleet:
            from smoothrl.fleet.route import make_route
            from smoothrl.fleet.server import FleetServer

            server = FleetServer(config, job.run, emit)
            controller.robots = server.robots
            with _control_api(job, controller, emit, {ROUTE: make_route(server)}):
                fleet.launch(job, emit, controller, server, ray)
        elif config.timing.clock == "wall":
            with _control_api(job, controller, emit, {}):
                processes.launch(job, emit, controller)
        elif job.learns and config.environment.num_envs > 1:
            vectorised.launch(job, emit)
        else:
            virtual.launch(job, emit)


@contextlib.contextmanager
def monitored(
    job: Job,
    lock: int | None,
    progress: bool,
    others: Sequence[Logger] = (),
    has_fleet: bool = False,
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
        plan = Plan.of_training(config.train, config.eval.episodes, run)
    with contextlib.ExitStack() as stack:

        def emit(event: events.Event) -> None:
            for logger in (*others, *loggers):
                logger.log(event)

        log = stack.enter_context(RunLog(log_file := run.log_file(config.logging), config.logging))
        webhook = stack.enter_context(Webhook(config.monitors.webhook, run.id, log.log))
        terminal = stack.enter_context(Progress(plan, progress))
        controller = stack.enter_context(RunController(config, run, job.learns, emit, lock))
        loggers: list[Logger] = [log, terminal, webhook, controller]
        if job.learns and not job.robot:
            about = events.RunInfo(run.id, run.path, log_file.parent, hidden(config.to_message()))
            backends = Backends(config.logging.backends, about, controller.metrics, emit)
            loggers.append(stack.enter_context(backends))
            if config.timing.clock == "virtual" and not has_fleet:
                loggers.append(stack.enter_context(StatusFile(run, controller.status)))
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


@contextlib.contextmanager
def _control_api(
    job: Job, controller: RunController, emit: Emit, socket_routes: "SocketRoutes"
) -> Iterator[None]:
    from smoothrl.monitoring import control_api

    control, run = job.config.control, job.run
    tls = (control.tls_cert, control.tls_key, control.no_tls)
    endpoint = Endpoint(control.host, control.port, *tls, "control")
    endpoint.check()
    # On hardware an emergency stop must be where the operator expects it, as must a learner.
    is_awaited = job.learns and not job.config.async_.rollout_workers
    may_move = bool(job.config.fleet.follow) or (job.config.environment.sim and not is_awaited)
    listener = endpoint.listen(may_move and control.port == ControlConfig().port)
    if control.port not in (0, listener.getsockname()[1]):
        emit(events.Warning(f"control.port {control.port} is taken, so this run has another"))
    url = endpoint.url("http", listener)
    with listener, control_api.serving(controller, endpoint, listener, socket_routes):
        write_record(run.control_file, CONTROL, {"url": url, "certificate": control.tls_cert})
        try:
            controller.url = url
            yield
        finally:
            controller.close()
            run.control_file.unlink(missing_ok=True)
