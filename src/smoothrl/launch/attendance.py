"""Launching a job, with everything that watches and steers it."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from dataclasses import replace

from smoothrl.core.config import ControlConfig
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.interfaces import Message
from smoothrl.launch import processes, virtual
from smoothrl.launch.roles import Emit
from smoothrl.launch.wishes import Wishes
from smoothrl.monitor import keys
from smoothrl.monitor.desk import Desk
from smoothrl.monitor.log import RunLog
from smoothrl.monitor.progress import Plan, Progress
from smoothrl.monitor.webhook import Webhook
from smoothrl.robot.job import Job
from smoothrl.store import latch
from smoothrl.store.files import write_bytes
from smoothrl.wire.endpoint import Endpoint

CONTROL_FORMAT = 1


def launch(job: Job, wishes: Wishes, lock: int | None, *observers: Emit) -> None:
    config, run = job.config, job.run
    if job.moves and (latched := latch.reason(run.path)):
        raise SafetyStop(
            f"{run.path} is latched by an emergency stop ({latched}); once the robot is safe, run "
            f"'smoothrl estop --reset {shlex.quote(str(run.path))}'"
        )
    plan = (
        Plan(job.trials.episodes, phases=(job.trials.phase,))
        if job.trials
        else Plan.of_training(config, run)
    )
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(RunLog(run.log_file(config), config.logging))
        webhook = stack.enter_context(Webhook(config.monitors.webhook, run.id, log.note))
        progress = stack.enter_context(Progress(plan, wishes.progress))

        def emit(event: Message) -> None:
            for observer in (*observers, log.note, progress.note, webhook.note, desk.note):
                observer(event)

        desk = Desk(config, run, job.learns, emit, lock)
        try:
            if config.timing.clock == "virtual":
                virtual.launch(job, wishes.parts, emit)
                return
            stack.enter_context(_control_api(job, desk, emit))
            desk.has_keys = config.control.keys and stack.enter_context(keys.listening(desk, emit))
            if config.intervention.source == "keyboard" and job.is_at_work and not desk.has_keys:
                raise InputError(
                    "intervention.source=keyboard reads the run's terminal; start the run in the "
                    "foreground of one, with control.keys=true"
                )
            stack.callback(desk.close)
            processes.launch(job, wishes.parts, emit, desk)
        except SmoothRLError as error:
            if desk.is_accepted:
                webhook.note({"alert": f"the run has ended: {error}"})
            raise


@contextlib.contextmanager
def _control_api(job: Job, desk: Desk, emit: Emit) -> Iterator[None]:
    from smoothrl.monitor import control_api  # the virtual clock needs no web framework

    control, run = job.config.control, job.run
    endpoint = Endpoint(
        control.host, control.port, control.tls_cert, control.tls_key, control.no_tls, "control"
    )
    endpoint.check()
    try:
        listener = endpoint.listen()
    except InputError:
        # On hardware an emergency stop must be where the operator expects it.
        if control.port != ControlConfig().port or not job.config.environment.sim:
            raise
        listener = replace(endpoint, port=0).listen()
        emit({"warning": f"control.port {control.port} is taken, so this run has another"})
    url = endpoint.url("http", listener)
    with listener, control_api.serving(desk, endpoint, listener):
        note = {"format": CONTROL_FORMAT, "url": url, "certificate": control.tls_cert}
        write_bytes(run.control_file, json.dumps(note).encode())
        try:
            desk.url = url
            yield
        finally:
            run.control_file.unlink(missing_ok=True)
