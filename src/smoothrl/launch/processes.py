"""Each role in a process of its own on this machine, on the wall clock."""

import contextlib
import socket
import time
from dataclasses import replace

from smoothrl.core.errors import (
    ChannelClosed,
    DiskFull,
    InputError,
    Quit,
    SafetyStop,
    SmoothRLError,
)
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.parts import Parts
from smoothrl.launch.role_process import RoleProcess, grace_sec
from smoothrl.launch.roles import Emit
from smoothrl.monitor.desk import Desk
from smoothrl.robot.job import Job

_POLL_NS = SECOND_NS // 20
_BACKOFF_SEC = (0.5, 30.0)  # the first, which doubles up to the second
_FULL_DISK_SEC = 15.0
_CLOSE_SEC = 30.0
_STABLE_SEC = 60.0  # a role that lived this long did not crash "in a row"


class _Helper:
    """The inference, learner or reward role, restarted when it crashes. The robot's never is."""

    def __init__(self, name: str, job: Job, parts: Parts, emit: Emit, desk: Desk) -> None:
        self._name, self._job, self._parts, self._emit, self._desk = name, job, parts, emit, desk
        self._door, self.robots_door = socket.socketpair()
        self._crashes, self._is_first = 0, True
        self._heard: set[str] = set()
        self._restart_at: float | None = None
        self.failure: SmoothRLError | None = None  # why it was given up
        self.role: RoleProcess | None = None
        self._start()

    def tend(self, until_ns: int = 0) -> None:
        if self._restart_at is not None and time.monotonic() >= self._restart_at:
            self._job = replace(self._job, config=self._desk.config, checkpoint=None)
            self._restart_at, self._is_first = None, False
            self._start()
            self._emit({"notice": f"restarted the {self._name} process"})
        try:
            while self.role and (event := self.role.receive(until_ns)):
                self._heard |= event.keys()
                self._emit(event)
        except SmoothRLError as error:
            if not self._desk.is_accepted or (self._is_first and isinstance(error, InputError)):
                raise
            self._crash(error)

    def wait_for(self, word: str, ask: bool = False) -> None:
        """Until the role says that, asking each of its successors too."""
        asked = None
        while word not in self._heard:
            if ask and self.role and self.role is not asked:
                asked = self.role
                with contextlib.suppress(ChannelClosed):
                    asked.channel.send({"ask": word})
            if self._desk.stopped_at:
                raise Quit
            self.tend()
            time.sleep(_POLL_NS / SECOND_NS)

    def hang_up(self) -> None:
        if self.role:
            self.role.hang_up()

    def end(self) -> None:
        self._door.close()
        if self.role:
            self.role.end()

    def _start(self) -> None:
        robots, theirs = socket.socketpair()
        with robots, contextlib.suppress(OSError):  # a robot that has gone is noticed elsewhere
            socket.send_fds(self._door, [b"."], [robots.fileno()])
        self.role = RoleProcess(self._name, self._job, self._parts, {"robot": theirs}, self._desk)
        self._emit({"role": self._name, "is": "running"})

    def _crash(self, error: SmoothRLError) -> None:
        assert self.role is not None
        self.role.end()
        has_lasted = time.monotonic() - self.role.started_at > _STABLE_SEC
        self.role, self._crashes = None, 1 if has_lasted else self._crashes + 1
        backoff_sec = min(_BACKOFF_SEC[0] * 2 ** min(self._crashes - 1, 16), _BACKOFF_SEC[1])
        if isinstance(error, DiskFull):  # which is no fault of the role's
            self._crashes, backoff_sec = self._crashes - 1, _FULL_DISK_SEC
            self._desk.send({"order": "fault", "reason": str(error)})
        elif self._crashes > self._job.config.async_.max_restarts:
            if self._name != "learner":
                raise error
            self.failure = error
            self._door.close()
            self._tell(error, "gone", "it is given up, and the robot carries on with its head")
            return
        self._restart_at = time.monotonic() + backoff_sec
        self._tell(error, "restarting", f"restarting it in {backoff_sec:g} s")

    def _tell(self, error: SmoothRLError, state: str, then: str) -> None:
        self._emit({"role": self._name, "is": state})
        self._emit({"alert": f"{error}; {then}", "traceback": str(error.__cause__ or "")})


def launch(job: Job, parts: Parts, emit: Emit, desk: Desk) -> None:
    with contextlib.ExitStack() as stack:  # unwinds in reverse, so the robot is ended first
        helpers: dict[str, _Helper] = {}
        for name in ("inference", *["learner"] * job.learns, *["reward"] * job.is_scored):
            helpers[name] = _Helper(name, job, parts, emit, desk)
            stack.callback(helpers[name].end)
        for helper in helpers.values():
            stack.callback(helper.hang_up)
        if job.is_scored:
            helpers["reward"].wait_for("ready")
        doors = {name: h.robots_door for name, h in helpers.items() if name != "reward"}
        robot = RoleProcess("robot", job, parts, doors, desk)
        stack.callback(lambda: emit({"alert": _KILLED}) if robot.was_killed else None)
        stack.callback(robot.end)
        desk.connect(robot.channel.send)
        if robot.is_thread and not job.check:
            emit({"warning": _THREAD_WARNING})
        _supervise(robot, list(helpers.values()), emit, desk)
        if job.is_scored:
            helpers["reward"].wait_for("caught_up", ask=True)


def _supervise(robot: RoleProcess, helpers: list[_Helper], emit: Emit, desk: Desk) -> None:
    heard_at = closing_at = None
    while True:
        if desk.stopped_at and time.monotonic() - desk.stopped_at > grace_sec("robot"):
            raise Quit  # hanging up on the robot ends it, whatever it is stuck in
        if closing_at and time.monotonic() - closing_at > _CLOSE_SEC:
            emit({"alert": f"the robot's close() hung for {_CLOSE_SEC:g} s"})
            return
        try:
            message = robot.receive(time.monotonic_ns() + _POLL_NS)
        except ChannelClosed:  # the robot lost a peer, who knows the cause
            for helper in helpers:
                helper.tend(time.monotonic_ns() + 2 * _POLL_NS)
                if helper.failure:
                    raise helper.failure from helper.failure.__cause__
            raise
        for helper in helpers if message is None or "heartbeat" in message else ():
            helper.tend()
        if message is None:
            limit_sec = desk.config.monitors.heartbeat_sec
            if heard_at and time.monotonic() - heard_at > limit_sec:
                heard_at = None
                reason = f"no heartbeat from the robot for {limit_sec:g} s (monitors.heartbeat_sec)"
                desk.send({"order": "fault", "reason": reason})
                if desk.status()["state"] != "estopped":
                    emit({"state": "halted", "reason": reason})
                emit({"alert": reason})
        elif "done" in message:
            return
        elif "closing" in message:
            heard_at, closing_at = None, time.monotonic()
        elif "hung" in message:
            raise SafetyStop(message["hung"])
        else:
            if "heartbeat" in message:
                heard_at = time.monotonic()
                desk.send({"order": "heartbeat"})
            emit(message)


_KILLED = (
    "the robot's process was killed, and its safe_stop() or close() may not have run; "
    f"check the robot. A stop may take {grace_sec('robot'):g} s"
)
_THREAD_WARNING = (
    "the robot is an object, so its loop shares this process and ticks may be late; "
    "pass its class or a function that makes it to give it a process of its own"
)
