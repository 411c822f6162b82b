"""Each role in a process of its own on this machine, on the wall clock."""

import contextlib
import socket
import time
from functools import partial

from smoothrl.core.errors import ChannelClosed, Quit, SafetyStop
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.processes.role_main import grace_sec
from smoothrl.launch.processes.role_process import RoleProcess
from smoothrl.launch.processes.supervisor import Supervisor, tidying
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand
from smoothrl.run.job import Check, Job

_POLL_NS = SECOND_NS // 20
_CLOSE_SEC = 30.0


def _spawn(
    name: str, handover: socket.socket | None, controller: RunController, job: Job
) -> RoleProcess:
    """The robot gets its end of each new role's socket through the `handover`."""
    if handover is None:
        return RoleProcess(name, job, {}, controller)
    robots, theirs = socket.socketpair()
    with robots, contextlib.suppress(OSError):  # a robot that has gone is noticed elsewhere
        socket.send_fds(handover, [b"."], [robots.fileno()])
    return RoleProcess(name, job, {"robot": theirs}, controller)


def _pass_on(handover: socket.socket | None, emit: Emit, event: events.Event) -> None:
    if handover and isinstance(event, signals.RoleChanged) and event.state == "gone":
        handover.close()
    emit(event)


def launch(job: Job, emit: Emit, controller: RunController) -> None:
    with contextlib.ExitStack() as stack:  # unwinds in reverse, so the robot is ended first
        supervisors: dict[str, Supervisor] = {}
        handovers: dict[str, socket.socket] = {}
        for name in job.roles:
            handover = None
            if name != "reward":
                handover, handovers[name] = socket.socketpair()
                stack.enter_context(handover)
            spawn = partial(_spawn, name, handover, controller)
            on_event = partial(_pass_on, handover, emit)
            supervisors[name] = Supervisor(name, job, spawn, on_event, controller)
            stack.callback(supervisors[name].end)
        for supervisor in supervisors.values():
            stack.callback(supervisor.hang_up)
        if "learner" in supervisors:
            stack.enter_context(tidying(supervisors["learner"]))
        if "reward" in supervisors:
            supervisors["reward"].wait_for(signals.Loaded)
        robot = RoleProcess("robot", job, handovers, controller)
        stack.callback(lambda: emit(events.Alert(_KILLED)) if robot.was_killed else None)
        stack.callback(robot.end)
        controller.connect(robot.channel.emit)
        if robot.is_thread and not isinstance(job, Check):
            emit(events.Warning(_THREAD_WARNING))
        _supervise(robot, list(supervisors.values()), emit, controller)
        if "reward" in supervisors:
            supervisors["reward"].wait_for(signals.CaughtUp, ask=True)


def _supervise(
    robot: RoleProcess, supervisors: list[Supervisor], emit: Emit, controller: RunController
) -> None:
    heard_at = closing_at = None
    while True:
        if controller.stopped_at and time.monotonic() - controller.stopped_at > grace_sec("robot"):
            raise Quit  # hanging up on the robot ends it, whatever it is stuck in
        if closing_at and time.monotonic() - closing_at > _CLOSE_SEC:
            emit(events.Alert(f"the robot's close() hung for {_CLOSE_SEC:g} s"))
            return
        try:
            event = robot.receive(time.monotonic_ns() + _POLL_NS)
        except ChannelClosed:  # the robot lost a peer, who knows the cause
            for supervisor in supervisors:
                supervisor.poll(time.monotonic_ns() + 2 * _POLL_NS)
                if supervisor.failure:
                    raise supervisor.failure from supervisor.failure.__cause__
            raise
        for supervisor in supervisors if isinstance(event, signals.Heartbeat | None) else ():
            supervisor.poll()
        if event is None:
            limit_sec = controller.config.monitors.heartbeat_sec
            if heard_at and time.monotonic() - heard_at > limit_sec:
                heard_at = None
                reason = f"no heartbeat from the robot for {limit_sec:g} s (monitors.heartbeat_sec)"
                controller.send(RunCommand("fault", reason=reason))
                if controller.state != "estopped":
                    emit(events.StateChanged("halted", reason))
                emit(events.Alert(reason))
        elif isinstance(event, signals.Done):
            return
        elif isinstance(event, signals.Closing):
            heard_at, closing_at = None, time.monotonic()
        elif isinstance(event, signals.Hung):
            raise SafetyStop(event.reason)
        else:
            if isinstance(event, signals.Heartbeat):
                heard_at = time.monotonic()
                controller.send(RunCommand("heartbeat"))
            emit(event)


_KILLED = (
    "the robot's process was killed, and its safe_stop() or close() may not have run; "
    f"check the robot. A stop may take {grace_sec('robot'):g} s"
)
_THREAD_WARNING = (
    "the robot is an object, so its loop shares this process and ticks may be late; "
    "pass its class or a function that makes it to give it a process of its own"
)
