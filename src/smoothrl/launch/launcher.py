"""Launching a job, with everything that watches and steers it."""

import contextlib
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from smoothrl.core.config import ControlConfig
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.fleet.agent_state import ROUTE
from smoothrl.fleet.server import FleetServer
from smoothrl.launch import fleet, processes, vectorised, virtual
from smoothrl.launch.options import RunOptions
from smoothrl.launch.resolve import without_effect
from smoothrl.launch.roles import Emit
from smoothrl.monitoring import keys
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.log import RunLog
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.snapshot import Snapshots
from smoothrl.monitoring.tensorboard import EventLog
from smoothrl.monitoring.webhook import Webhook
from smoothrl.robot.job import Job
from smoothrl.storage import latch
from smoothrl.storage.files import write_bytes
from smoothrl.transport.endpoint import Endpoint

if TYPE_CHECKING:
    from smoothrl.monitoring.control_api import SocketRoutes

CONTROL_FORMAT = 1


def launch(job: Job, options: RunOptions, lock: int | None, *observers: Emit) -> None:
    config = job.config
    if has_fleet := job.learns and (fleet.is_fleet(config) or bool(options.ray)):
        fleet.check(config)
    with attending(job, options, lock, observers, has_fleet) as (controller, emit):
        if has_fleet:
            from smoothrl.fleet.route import make_route

            server = FleetServer(config, job.run, emit)
            controller.robots = server.robots
            with _control_api(job, controller, emit, {ROUTE: make_route(server)}):
                fleet.launch(job, options.parts, emit, controller, server, options.ray)
        elif config.timing.clock == "wall":
            with _control_api(job, controller, emit, {}):
                processes.launch(job, options.parts, emit, controller)
        elif job.learns and config.environment.num_envs > 1:
            vectorised.launch(job, options.parts, emit)
        else:
            virtual.launch(job, options.parts, emit)


@contextlib.contextmanager
def attending(
    job: Job,
    options: RunOptions,
    lock: int | None,
    observers: Sequence[Emit],
    has_fleet: bool = False,
) -> Iterator[tuple[RunController, Emit]]:
    """The log, the progress line, the webhook and the keys, around a desk."""
    config, run = job.config, job.run
    if job.moves and (latched := latch.reason(run.path)):
        raise SafetyStop(
            f"{run.path} is latched by an emergency stop ({latched}); once the robot is safe, run "
            f"'smoothrl estop --reset {shlex.quote(str(run.path))}'"
        )
    if job.trials:
        plan = Plan(job.trials.episodes, phases=(job.trials.phase,))
    elif job.robot:
        plan = Plan(None, None, phases=("base", "train", "final"))
    else:
        plan = Plan.of_training(config, run)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(RunLog(run.log_file(config), config.logging))
        webhook = stack.enter_context(Webhook(config.monitors.webhook, run.id, log.note))
        progress = stack.enter_context(Progress(plan, options.progress))

        def emit(event: Message) -> None:
            for observer in (
                *observers,
                log.note,
                progress.note,
                webhook.note,
                controller.note,
                *later,
            ):
                observer(event)

        controller = RunController(config, run, job.learns, emit, lock)
        stack.callback(controller.close)
        later: list[Emit] = []
        if job.learns and not job.robot:
            events = EventLog(run.log_file(config).parent, controller.metrics)
            later.append(stack.enter_context(contextlib.closing(events)).note)
            if config.timing.clock == "virtual" and not has_fleet:
                snapshots = Snapshots(run, controller.status)
                later.append(stack.enter_context(contextlib.closing(snapshots)).note)
            for text in without_effect(config, has_fleet, bool(options.ray)):
                emit({"warning": text})
        try:
            if config.timing.clock == "wall" or has_fleet:
                controller.has_keys = config.control.keys and stack.enter_context(
                    keys.listening(controller, emit)
                )
                needs_keys = config.intervention.source == "keyboard" and job.is_at_work
                if needs_keys and not (controller.has_keys or has_fleet):
                    raise InputError(
                        "intervention.source=keyboard reads the run's terminal; start the run in "
                        "the foreground of one, with control.keys=true"
                    )
            yield controller, emit
        except SmoothRLError as error:
            if controller.is_accepted:
                webhook.note({"alert": f"the run has ended: {error}"})
            raise


@contextlib.contextmanager
def _control_api(
    job: Job, controller: RunController, emit: Emit, socket_routes: "SocketRoutes"
) -> Iterator[None]:
    from smoothrl.monitoring import control_api

    control, run = job.config.control, job.run
    endpoint = Endpoint(
        control.host, control.port, control.tls_cert, control.tls_key, control.no_tls, "control"
    )
    endpoint.check()
    # On hardware an emergency stop must be where the operator expects it, as must a learner.
    is_awaited = job.learns and not job.config.async_.rollout_workers
    may_move = bool(job.config.fleet.follow) or (job.config.environment.sim and not is_awaited)
    listener = endpoint.listen(may_move and control.port == ControlConfig().port)
    if control.port not in (0, listener.getsockname()[1]):
        emit({"warning": f"control.port {control.port} is taken, so this run has another"})
    url = endpoint.url("http", listener)
    with listener, control_api.serving(controller, endpoint, listener, socket_routes):
        note = {"format": CONTROL_FORMAT, "url": url, "certificate": control.tls_cert}
        write_bytes(run.control_file, json.dumps(note).encode())
        try:
            controller.url = url
            yield
        finally:
            controller.close()
            run.control_file.unlink(missing_ok=True)
