"""A role's own process: python -m smoothrl.launch.child ROLE PEER=DESCRIPTOR ..."""

import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import time

from smoothrl.core import events, imports, interrupts
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.text import hide_failed_finalisers
from smoothrl.launch import realtime
from smoothrl.launch.role_process import CHILD_VARIABLE, grace_sec
from smoothrl.launch.roles import TIDY_ROLES, run_role
from smoothrl.robot.job import Job
from smoothrl.transport.stream import StreamChannel

# The robot's ticks come first on a full machine, and the chunks that feed them second.
_NICENESS = {"robot": 0, "worker": 0, "inference": 5, "learner": 19, "reward": 19}


def worker(job: Job, launcher: StreamChannel) -> None:
    from smoothrl.launch import agent

    agent.worker(job, launcher)


def main() -> None:
    role, *peers = sys.argv[1:]
    os.nice(_NICENESS[role])
    os.environ[CHILD_VARIABLE] = role
    hide_failed_finalisers()
    sockets = {}
    for peer, descriptor in (argument.split("=") for argument in peers):
        os.set_inheritable(int(descriptor), False)
        if peer != "lock":
            sockets[peer] = socket.socket(fileno=int(descriptor))
    launcher = StreamChannel(sockets.pop("launcher"), "launcher")
    if role == "robot":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: launcher.closed.set())
    threading.Thread(target=_die_with, args=(launcher, role), daemon=True).start()
    try:
        job = Job.from_message(launcher.receive() or {})
    except ChannelClosed:
        return
    imports.search_first(job.config.python_path)
    realtime.settle(role, job.config, lambda text: launcher.emit(events.Warning(text)))
    gc.freeze()  # a collection in mid-episode need not walk through the imported modules
    with contextlib.suppress(KeyboardInterrupt):
        if role in TIDY_ROLES:
            interrupts.on_sigterm()
        run_role(role, job, launcher, sockets, worker if role == "worker" else None)
    interrupts.die_if_terminated()


def _die_with(launcher: StreamChannel, role: str) -> None:
    """Outlive the launcher only for the robot's safe stop, even if the user's code hangs."""
    launcher.closed.wait()
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    time.sleep(grace_sec(role))
    if interrupts.is_terminated():  # a Ray actor may well end before the learner has saved
        time.sleep(interrupts.SAVE_SEC)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # along with any process that the user's code started
    os._exit(1)


if __name__ == "__main__":
    main()
