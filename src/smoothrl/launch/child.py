"""A role's own process: python -m smoothrl.launch.child ROLE PEER=DESCRIPTOR ..."""

import gc
import os
import signal
import socket
import sys
import threading
import time
import traceback
from types import FrameType

from smoothrl.core.errors import ChannelClosed
from smoothrl.launch.parts import Parts
from smoothrl.launch.processes import CHILD_VARIABLE, GRACE_SEC
from smoothrl.launch.roles import play
from smoothrl.robot.driver import Driver
from smoothrl.robot.session import Job
from smoothrl.wire.stream import StreamChannel

# The robot's ticks come first on a full machine, and the chunks that feed them second.
_NICENESS = {"robot": 0, "inference": 5, "learner": 19}
_PATIENCE_SEC = 0.25


def main() -> None:
    role, *peers = sys.argv[1:]
    os.nice(_NICENESS[role])
    os.environ[CHILD_VARIABLE] = role
    sockets = {}
    for peer, descriptor in (argument.split("=") for argument in peers):
        sockets[peer] = socket.socket(fileno=int(descriptor))
        sockets[peer].set_inheritable(False)
    launcher = StreamChannel(sockets.pop("launcher"), "launcher")
    if role == "robot":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: launcher.closed.set())
        signal.signal(signal.SIGUSR2, _leave_the_driver)
    threading.Thread(target=_die_with, args=(launcher, role), daemon=True).start()
    try:
        job = Job.from_message(launcher.receive() or {})
    except ChannelClosed:
        return
    queue_size = job.config.async_.queue_size
    channels = {peer: StreamChannel(end, peer, queue_size) for peer, end in sockets.items()}
    gc.freeze()  # a collection in mid-episode need not walk through the imported modules
    play(role, job, Parts(), {"launcher": launcher, **channels})
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # or it would end Python's own shutdown


def _leave_the_driver(_: int, frame: FrameType | None) -> None:
    """Break off a reset or a step that is still going on, so that the safe stop can follow."""
    calls = (Driver.reset.__code__, Driver.step.__code__)
    if any(caller.f_code in calls for caller, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt


def _die_with(launcher: StreamChannel, role: str) -> None:
    """Outlive the launcher only for the robot's safe stop, even if the user's code hangs."""
    launcher.closed.wait()
    sys.stdout.flush()
    for _ in range(round((GRACE_SEC if role == "robot" else 0.5) / _PATIENCE_SEC)):
        time.sleep(_PATIENCE_SEC)
        if role == "robot":
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # along with any process that the user's code started
    os._exit(1)


if __name__ == "__main__":
    main()
