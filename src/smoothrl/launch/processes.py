"""Each role in a process of its own on this machine, on the wall clock."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from smoothrl.core.errors import ChannelClosed, SmoothRLError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.interfaces import Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import error_from, play
from smoothrl.robot.session import Job
from smoothrl.wire.stream import StreamChannel

CHILD_VARIABLE = "SMOOTHRL_ROLE"
GRACE_SEC = 4.0  # for the robot's safe stop, before its process is killed

_POLL_NS = SECOND_NS // 10


class _Role:
    """A role that is running, and the launcher's channel to it."""

    def __init__(self, name: str, job: Job, parts: Parts, peers: dict[str, socket.socket]) -> None:
        self.name = name
        ours, theirs = socket.socketpair()
        self.channel = StreamChannel(ours, name)
        ends = {"launcher": theirs, **peers}
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        source = {"robot": job.config.environment.name, "inference": job.config.model.path}
        self.is_thread = source.get(name, "").startswith(LIVE_OBJECT)
        if self.is_thread:  # without pickle, an object cannot leave the process that made it
            size = job.config.async_.queue_size
            channels = {peer: StreamChannel(end, peer, size) for peer, end in ends.items()}
            self._thread = threading.Thread(target=play, args=(name, job, parts, channels))
            self._thread.daemon = True
            self._thread.start()
            return
        descriptors = [f"{peer}={end.fileno()}" for peer, end in ends.items()]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "smoothrl.launch.child", name, *descriptors],
            pass_fds=[end.fileno() for end in ends.values()],
            env={
                "OMP_NUM_THREADS": str(_threads(name)),
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            },
            start_new_session=True,  # Ctrl-C reaches only the launcher, which stops the robot first
        )
        for end in ends.values():
            end.close()
        self.channel.send(job.to_message())

    def receive(self, until_ns: int) -> Message | None:
        """The role's next message. Its failure, or its death, is raised here."""
        try:
            message = self.channel.receive(until_ns)
        except ChannelClosed:
            status = self._process.wait() if self._process else 1
            cause = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
            raise SmoothRLError(f"the {self.name} process died ({cause})") from None
        if message and "error" in message:
            raise error_from(message["error"])
        return message

    def end(self) -> None:
        self.channel.close(flush_sec=0)
        if self._thread:
            self._thread.join(GRACE_SEC)
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SEC)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    @property
    def was_killed(self) -> bool:
        return bool(self._process and self._process.returncode == -signal.SIGKILL)


def _threads(role: str) -> int:
    """Leave a core free. A model on every core stalls whenever another role wants one of them."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return 1 if role == "robot" else max(1, cores - 1)


def launch(job: Job, parts: Parts, emit: Callable[[Message], None]) -> None:
    pairs = {name: socket.socketpair() for name in ("inference", *["learner"] * job.learns)}
    with contextlib.ExitStack() as stack:  # unwinds in reverse, so the robot is ended first
        others = []
        for name, (_, end) in pairs.items():
            others.append(_Role(name, job, parts, {"robot": end}))
            stack.callback(others[-1].end)
        robot = _Role("robot", job, parts, {name: end for name, (end, _) in pairs.items()})
        stack.callback(lambda: emit({"warning": _KILLED_WARNING}) if robot.was_killed else None)
        stack.callback(robot.end)
        if robot.is_thread and not job.check:
            emit({"warning": _THREAD_WARNING})
        _supervise(robot, others, emit)


def _supervise(robot: _Role, others: list[_Role], emit: Callable[[Message], None]) -> None:
    while True:
        try:
            message = robot.receive(time.monotonic_ns() + _POLL_NS)
        except ChannelClosed:  # the robot lost a peer, who knows the cause
            for role in others:
                while role.receive(time.monotonic_ns() + _POLL_NS):
                    pass
            raise
        if message is None:
            for role in others:
                while notice := role.receive(0):
                    emit(notice)
        elif "done" in message:
            return
        else:
            emit(message)


_KILLED_WARNING = (
    "the robot's process was killed, and its safe_stop() or close() may not have run; "
    f"check the robot. A stop may take {GRACE_SEC:g} s"
)
_THREAD_WARNING = (
    "the robot is an object, so its loop shares this process and ticks may be late; "
    "pass its class or a function that makes it to give it a process of its own"
)
