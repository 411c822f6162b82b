"""Each role in a process of its own on this machine, on the wall clock."""

import contextlib
import socket
import time
from functools import partial

from smoothrl.core.errors import (
    ChannelClosed,
    Quit,
    SafetyStop,
)
from smoothrl.core.interfaces import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.helper import Helper
from smoothrl.launch.parts import Parts
from smoothrl.launch.role_process import RoleProcess, grace_sec
from smoothrl.launch.roles import Emit
from smoothrl.monitor.desk import Desk
from smoothrl.robot.job import Job

_POLL_NS = SECOND_NS // 20
_CLOSE_SEC = 30.0


def _spawn(
    name: str, door: socket.socket | None, parts: Parts, desk: Desk, job: Job
) -> RoleProcess:
    """The robot gets its end of each new role's socket through the `door`."""
    if door is None:
        return RoleProcess(name, job, parts, {}, desk)
    robots, theirs = socket.socketpair()
    with robots, contextlib.suppress(OSError):  # a robot that has gone is noticed elsewhere
        socket.send_fds(door, [b"."], [robots.fileno()])
    return RoleProcess(name, job, parts, {"robot": theirs}, desk)


def _pass_on(door: socket.socket | None, emit: Emit, event: Message) -> None:
    if door and event.get("is") == "gone":
        door.close()
    emit(event)


def launch(job: Job, parts: Parts, emit: Emit, desk: Desk) -> None:
    with contextlib.ExitStack() as stack:  # unwinds in reverse, so the robot is ended first
        helpers: dict[str, Helper] = {}
        doors: dict[str, socket.socket] = {}
        is_scored = job.is_scored and not job.robot  # a fleet's learner does both for its members
        learns = job.learns and not job.robot
        for name in ("inference", *["learner"] * learns, *["reward"] * is_scored):
            door = None
            if name != "reward":
                door, doors[name] = socket.socketpair()
                stack.enter_context(door)
            spawn = partial(_spawn, name, door, parts, desk)
            helpers[name] = Helper(name, job, spawn, partial(_pass_on, door, emit), desk)
            stack.callback(helpers[name].end)
        for helper in helpers.values():
            stack.callback(helper.hang_up)
        if is_scored:
            helpers["reward"].wait_for("ready")
        robot = RoleProcess("robot", job, parts, doors, desk)
        stack.callback(lambda: emit({"alert": _KILLED}) if robot.was_killed else None)
        stack.callback(robot.end)
        desk.connect(robot.channel.send)
        if robot.is_thread and not job.check:
            emit({"warning": _THREAD_WARNING})
        _supervise(robot, list(helpers.values()), emit, desk)
        if is_scored:
            helpers["reward"].wait_for("caught_up", ask=True)


def _supervise(robot: RoleProcess, helpers: list[Helper], emit: Emit, desk: Desk) -> None:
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
