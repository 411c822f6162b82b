"""One robot on the wall clock, with each role in a process of its own on this machine."""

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

_POLL_NS = SECOND_NS // 20  # between looks at the other roles, while the robot says nothing
_CLOSE_SEC = 30.0  # for the robot's close(), which may park an arm
_KILLED = (
    "the robot's process was killed, and its safe_stop() or close() may not have run; "
    f"check the robot. A stop may take {grace_sec('robot'):g} s"
)
_THREAD_WARNING = (
    "the robot is an object, so its loop shares this process and ticks may be late; "
    "pass its class or a function that makes it to give it a process of its own"
)


def launch(job: Job, emit: Emit, controller: RunController) -> None:
    with contextlib.ExitStack() as stack:  # unwinds in reverse, so the robot is ended first
        supervisors, handovers = _start_services(job, emit, controller, stack)
        if "reward" in supervisors:
            supervisors["reward"].wait_for(signals.Loaded)

        robot = RoleProcess("robot", job, handovers, controller)
        watch = _RobotWatch(robot, list(supervisors.values()), emit, controller)
        stack.callback(watch.end_robot)
        controller.connect(robot.channel.emit)
        if robot.is_thread and not isinstance(job, Check):
            emit(events.Warning(_THREAD_WARNING))
        watch.until_done()

        if "reward" in supervisors:
            supervisors["reward"].wait_for(signals.CaughtUp, ask=True)


def _start_services(
    job: Job, emit: Emit, controller: RunController, stack: contextlib.ExitStack
) -> tuple[dict[str, Supervisor], dict[str, socket.socket]]:
    """By role: its supervisor, and the robot's end of the socket on which it is handed over."""
    supervisors = {}
    robots_ends = {}
    for name in job.roles:
        if name == "reward":  # which reads the recordings, and never talks to the robot
            spawn = partial(RoleProcess, name, peers={}, controller=controller)
            supervisor = Supervisor(name, job, spawn, emit, controller)
        else:
            ours, robots_ends[name] = socket.socketpair()
            handover = _Handover(name, stack.enter_context(ours), emit, controller)
            supervisor = Supervisor(name, job, handover.spawn, handover.emit, controller)
        supervisors[name] = supervisor
        stack.callback(supervisor.end)
    for supervisor in supervisors.values():  # all are told before any is waited for
        stack.callback(supervisor.hang_up)
    if "learner" in supervisors:
        stack.enter_context(tidying(supervisors["learner"]))
    return supervisors, robots_ends


class _Handover:
    """Each time that a role is started, the robot is passed a new socket to it."""

    def __init__(
        self, name: str, to_robot: socket.socket, emit: Emit, controller: RunController
    ) -> None:
        self._name = name
        self._to_robot = to_robot
        self._emit = emit
        self._controller = controller

    def spawn(self, job: Job) -> RoleProcess:
        robots_end, roles_end = socket.socketpair()
        with robots_end, contextlib.suppress(OSError):  # a robot that has gone is noticed elsewhere
            socket.send_fds(self._to_robot, [b"."], [robots_end.fileno()])
        return RoleProcess(self._name, job, {"robot": roles_end}, self._controller)

    def emit(self, event: events.Event) -> None:
        if isinstance(event, signals.RoleChanged) and event.state == "gone":
            self._to_robot.close()  # which tells the robot to expect no successor
        self._emit(event)


class _RobotWatch:
    """It passes on the robot's events, answers its heartbeat, and notices its silence."""

    def __init__(
        self,
        robot: RoleProcess,
        supervisors: list[Supervisor],
        emit: Emit,
        controller: RunController,
    ) -> None:
        self._robot = robot
        self._supervisors = supervisors
        self._emit = emit
        self._controller = controller
        self._heard_at: float | None = None  # None while no heartbeat is expected
        self._closing_at: float | None = None
        self._has_closed = False

    def end_robot(self) -> None:
        """A process that is only slow to exit, as with PyTorch loaded, has left the robot safe."""
        self._robot.end()
        if self._robot.was_killed and not self._has_closed:
            self._emit(events.Alert(_KILLED))

    def until_done(self) -> None:
        while True:
            if _is_past(self._controller.stopped_at, grace_sec("robot")):
                raise Quit  # hanging up on the robot ends it, whatever it is stuck in
            if _is_past(self._closing_at, _CLOSE_SEC):
                self._emit(events.Alert(f"the robot's close() hung for {_CLOSE_SEC:g} s"))
                return
            match self._receive():
                case None:
                    self._poll_services()
                    self._check_heartbeat()
                case signals.Heartbeat() as heartbeat:
                    self._poll_services()
                    self._heard_at = time.monotonic()
                    self._controller.send(RunCommand("heartbeat"))
                    self._emit(heartbeat)
                case signals.Closing():
                    self._heard_at = None
                    self._closing_at = time.monotonic()
                case signals.Done():
                    self._has_closed = True
                    return
                case signals.Hung(reason):
                    raise SafetyStop(reason)
                case event:
                    self._emit(event)

    def _receive(self) -> events.Event | None:
        try:
            return self._robot.receive(time.monotonic_ns() + _POLL_NS)
        except ChannelClosed:  # the robot lost a peer, who knows the cause
            for supervisor in self._supervisors:
                supervisor.poll(time.monotonic_ns() + 2 * _POLL_NS)
                if supervisor.failure:
                    raise supervisor.failure from supervisor.failure.__cause__
            raise

    def _poll_services(self) -> None:
        for supervisor in self._supervisors:
            supervisor.poll()

    def _check_heartbeat(self) -> None:
        controller = self._controller
        limit_sec = controller.config.monitors.heartbeat_sec
        if not _is_past(self._heard_at, limit_sec):
            return
        self._heard_at = None
        reason = f"no heartbeat from the robot for {limit_sec:g} s (monitors.heartbeat_sec)"
        controller.send(RunCommand("fault", reason=reason))
        if controller.state != "estopped":  # the robot cannot say so itself
            self._emit(events.StateChanged("halted", reason))
        self._emit(events.Alert(reason))


def _is_past(since: float | None, seconds: float) -> bool:
    return since is not None and time.monotonic() - since > seconds
