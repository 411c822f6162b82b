"""Launching a job, with everything that watches and steers it."""

import contextlib
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from smoothrl.core.config import ControlConfig
from smoothrl.core.errors import InputError, SafetyStop, SmoothRLError
from smoothrl.core.interfaces import Message
from smoothrl.fleet.hub import Hub
from smoothrl.fleet.member import ROUTE
from smoothrl.launch import fleet, processes, together, virtual
from smoothrl.launch.resolve import without_effect
from smoothrl.launch.roles import Emit
from smoothrl.launch.wishes import Wishes
from smoothrl.monitor import keys
from smoothrl.monitor.desk import Desk
from smoothrl.monitor.log import RunLog
from smoothrl.monitor.progress import Plan, Progress
from smoothrl.monitor.snapshot import Snapshots
from smoothrl.monitor.tensorboard import EventLog
from smoothrl.monitor.webhook import Webhook
from smoothrl.robot.job import Job
from smoothrl.store import latch
from smoothrl.store.files import write_bytes
from smoothrl.wire.endpoint import Endpoint

if TYPE_CHECKING:
    from smoothrl.monitor.control_api import Doors

CONTROL_FORMAT = 1


def launch(job: Job, wishes: Wishes, lock: int | None, *observers: Emit) -> None:
    config = job.config
    if has_fleet := job.learns and (fleet.is_fleet(config) or bool(wishes.ray)):
        fleet.check(config)
    with attending(job, wishes, lock, observers, has_fleet) as (desk, emit):
        if has_fleet:
            from smoothrl.fleet.door import make_door

            hub = Hub(config, job.run, emit)
            desk.robots = hub.robots
            with _control_api(job, desk, emit, {ROUTE: make_door(hub)}):
                fleet.launch(job, wishes.parts, emit, desk, hub, wishes.ray)
        elif config.timing.clock == "wall":
            with _control_api(job, desk, emit, {}):
                processes.launch(job, wishes.parts, emit, desk)
        elif job.learns and config.environment.num_envs > 1:
            together.launch(job, wishes.parts, emit)
        else:
            virtual.launch(job, wishes.parts, emit)


@contextlib.contextmanager
def attending(
    job: Job, wishes: Wishes, lock: int | None, observers: Sequence[Emit], has_fleet: bool = False
) -> Iterator[tuple[Desk, Emit]]:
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
        progress = stack.enter_context(Progress(plan, wishes.progress))

        def emit(event: Message) -> None:
            for observer in (*observers, log.note, progress.note, webhook.note, desk.note, *later):
                observer(event)

        desk = Desk(config, run, job.learns, emit, lock)
        stack.callback(desk.close)
        later: list[Emit] = []
        if job.learns and not job.robot:
            events = EventLog(run.log_file(config).parent, desk.metrics)
            later.append(stack.enter_context(contextlib.closing(events)).note)
            if config.timing.clock == "virtual" and not has_fleet:
                snapshots = Snapshots(run, desk.status)
                later.append(stack.enter_context(contextlib.closing(snapshots)).note)
            for text in without_effect(config, has_fleet, bool(wishes.ray)):
                emit({"warning": text})
        try:
            if config.timing.clock == "wall" or has_fleet:
                desk.has_keys = config.control.keys and stack.enter_context(
                    keys.listening(desk, emit)
                )
                needs_keys = config.intervention.source == "keyboard" and job.is_at_work
                if needs_keys and not (desk.has_keys or has_fleet):
                    raise InputError(
                        "intervention.source=keyboard reads the run's terminal; start the run in "
                        "the foreground of one, with control.keys=true"
                    )
            yield desk, emit
        except SmoothRLError as error:
            if desk.is_accepted:
                webhook.note({"alert": f"the run has ended: {error}"})
            raise


@contextlib.contextmanager
def _control_api(job: Job, desk: Desk, emit: Emit, doors: "Doors") -> Iterator[None]:
    from smoothrl.monitor import control_api  # the virtual clock needs no web framework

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
    with listener, control_api.serving(desk, endpoint, listener, doors):
        note = {"format": CONTROL_FORMAT, "url": url, "certificate": control.tls_cert}
        write_bytes(run.control_file, json.dumps(note).encode())
        try:
            desk.url = url
            yield
        finally:
            desk.close()
            run.control_file.unlink(missing_ok=True)
