"""Starting and ending one role's process."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time

from smoothrl.core.errors import ChannelClosed, SmoothRLError
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.processes.failures import error_from
from smoothrl.launch.processes.realtime import thread_caps
from smoothrl.launch.processes.role_main import grace_sec, run_role
from smoothrl.monitoring.controller import RunController
from smoothrl.records.events import Event
from smoothrl.records.signals import RoleFailed, unpack
from smoothrl.run.job import Job, job_record
from smoothrl.transport.stream import StreamChannel


def start_child(
    role: str, descriptors: dict[str, int], variables: dict[str, str], without_stdin: bool
) -> subprocess.Popen[bytes]:
    passed = (f"{peer}={descriptor}" for peer, descriptor in descriptors.items())
    return subprocess.Popen(
        [sys.executable, "-m", "smoothrl.launch.processes.role_main", role, *passed],
        stdin=subprocess.DEVNULL if without_stdin else None,  # or it might take the space bar
        pass_fds=list(descriptors.values()),
        env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # Ctrl-C reaches only the launcher, which stops the robot first
    )


def exit_cause(status: int) -> str:
    return f"killed by signal {-status}" if status < 0 else f"exit status {status}"


def _has_live_object(role: str, job: Job) -> bool:
    names = {"robot": job.config.environment.name, "inference": job.config.model.path}
    return names.get(role, "").startswith(LIVE_OBJECT)


class RoleProcess:
    """A role that is running, and the launcher's channel to it."""

    channel: StreamChannel
    _ends_at: float | None = None
    _process: subprocess.Popen[bytes] | None = None
    _thread: threading.Thread | None = None

    def __init__(
        self, name: str, job: Job, peers: dict[str, socket.socket], controller: RunController
    ) -> None:
        """It takes over the `peers`, and shares the run's lock for as long as it lives."""
        to_launcher = self._open(name)
        self.is_thread = _has_live_object(name, job)
        if self.is_thread:  # without pickle, an object cannot leave the process that made it
            arguments = (name, job, StreamChannel(to_launcher, "launcher"), peers)
            self._thread = threading.Thread(target=run_role, args=arguments, daemon=True)
            self._thread.start()
        else:
            self._start_process(job, {"launcher": to_launcher, **peers}, controller)

    def receive(self, until_ns: int) -> Event | None:
        """The role's next event. Its failure, or its death, is raised here."""
        try:
            message = self.channel.receive(until_ns)
        except ChannelClosed:
            self.end()
            raise SmoothRLError(f"the {self.name} process died ({self._cause()})") from None
        event = unpack(message) if message else None
        if isinstance(event, RoleFailed):
            raise error_from(event)
        return event

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def wait(self, until: float) -> None:
        """For it to end, at most until this time on the monotonic clock."""
        with contextlib.suppress(ChannelClosed):
            while time.monotonic() < until:
                self.channel.receive(int(until * SECOND_NS))

    def hang_up(self) -> None:
        """Which tells it to end, and starts its time of grace."""
        if self._ends_at is None:
            self._ends_at = time.monotonic() + grace_sec(self.name)
            self.channel.close(flush_sec=0)

    def end(self) -> None:
        """Once its grace is over, it is killed with all that it has started."""
        self.hang_up()
        left_sec = max(0, (self._ends_at or 0) - time.monotonic())
        if self._thread:
            self._thread.join(left_sec)
        if self._process and self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(left_sec)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    @property
    def was_killed(self) -> bool:
        return bool(self._process and self._process.returncode == -signal.SIGKILL)

    def _open(self, name: str) -> socket.socket:
        """Returns the role's end of the channel."""
        self.name = name
        self.started_at = time.monotonic()
        ours, theirs = socket.socketpair()
        self.channel = StreamChannel(ours, name)
        return theirs

    def _start_process(
        self, job: Job, sockets: dict[str, socket.socket], controller: RunController
    ) -> None:
        descriptors = {peer: end.fileno() for peer, end in sockets.items()}
        if controller.lock is not None:
            descriptors["lock"] = controller.lock
        variables = thread_caps(self.name, job.config)
        self._process = start_child(self.name, descriptors, variables, controller.has_keys)
        for end in sockets.values():
            end.close()
        self.channel.send(job_record(job))

    def _cause(self) -> str:
        return exit_cause(self._process.returncode if self._process else 1)
