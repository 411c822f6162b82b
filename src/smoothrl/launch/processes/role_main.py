"""A role's own process: python -m smoothrl.launch.processes.role_main ROLE PEER=DESCRIPTOR ..."""

import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import time

from smoothrl.core import imports, interrupts
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Channel, Message
from smoothrl.core.text import hide_failed_finalisers
from smoothrl.core.timing import WallClock
from smoothrl.launch.objects import open_env
from smoothrl.launch.processes import realtime, services
from smoothrl.launch.processes.failures import failure_of
from smoothrl.records import events, signals
from smoothrl.robot.context import RobotContext
from smoothrl.robot.sessions import run_robot
from smoothrl.robot.watchdog import STOP_SEC
from smoothrl.run.commands import CommandState
from smoothrl.run.job import Check, Job, ReplicaJob, Training, WorkerJob, read_job
from smoothrl.transport.stream import ReconnectingChannel, StreamChannel, local_channel

CHILD_VARIABLE = "SMOOTHRL_ROLE"  # so that a script which a role imports cannot start a run

# The robot's ticks come first on a full machine, and the chunks that feed them second.
_NICENESS = {"robot": 0, "worker": 0, "inference": 5, "learner": 19, "reward": 19}
_TIDY_ROLES = ("learner", "worker")  # at SIGTERM, one saves and the other delivers its episodes


def grace_sec(role: str) -> float:
    """From hanging up on a role to killing it. The robot's is for its safe stop."""
    return STOP_SEC if role == "robot" else 0.5


def main() -> None:
    role, *arguments = sys.argv[1:]
    os.nice(_NICENESS[role])
    os.environ[CHILD_VARIABLE] = role
    hide_failed_finalisers()
    peers = _inherited_sockets(arguments)
    launcher = StreamChannel(peers.pop("launcher"), "launcher")
    if role == "robot":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: launcher.closed.set())
    threading.Thread(target=_die_with, args=(launcher, role), daemon=True).start()
    try:
        job = read_job(launcher.receive() or {})
    except ChannelClosed:
        return
    imports.search_first(job.config.python_path)
    realtime.settle(role, job.config, lambda text: launcher.emit(events.Warning(text)))
    gc.freeze()  # a collection in mid-episode need not walk through the imported modules
    with contextlib.suppress(KeyboardInterrupt):
        if role in _TIDY_ROLES:
            interrupts.on_sigterm()
        run_role(role, job, launcher, peers)
    interrupts.die_if_terminated()


def run_role(role: str, job: Job, launcher: StreamChannel, peers: dict[str, socket.socket]) -> None:
    """On the wall clock. The launcher ends it by hanging up."""
    queue_size = job.config.async_.queue_size
    with contextlib.ExitStack() as stack:
        try:
            # A fleet's learner has no robot, and answers the launcher.
            asker: Channel = launcher
            if "robot" in peers:
                asker = local_channel(role, peers["robot"], "robot", queue_size)
                stack.callback(asker.close)
            match role, job:
                case "robot", _:
                    _run_robot(job, launcher, peers, stack)
                case "inference", ReplicaJob():
                    services.infer_for_workers(job, launcher)
                case "inference", _:
                    services.infer(job, launcher, asker)
                case "learner", Training():
                    services.learn(job, launcher, asker)
                case "reward", _:
                    services.score(job, launcher)
                case "worker", WorkerJob():
                    from smoothrl.launch import worker  # whose imports no other role needs

                    worker.work(job, launcher)
        except BaseException as error:
            if not (role in _TIDY_ROLES and interrupts.is_terminated()):  # it then just dies
                launcher.emit(failure_of(role, error))
        finally:
            launcher.close()  # before the others, so that it hears the cause first


def _run_robot(
    job: Job, launcher: StreamChannel, peers: dict[str, socket.socket], stack: contextlib.ExitStack
) -> None:
    channels = {}
    for name, handover in peers.items():
        channels[name] = ReconnectingChannel(handover, name, job.config.async_.queue_size)
        stack.callback(channels[name].close)
    commands = _commands_from(launcher, job)
    context = RobotContext(
        WallClock(), channels["inference"], channels.get("learner"), launcher.emit, commands
    )
    with open_env(job.config.environment, job.env, job.learns) as env:
        try:  # the launcher hears the outcome first, in case closing hangs
            run_robot(job, env, context)
            launcher.emit(signals.Closing())
        except BaseException as error:
            launcher.emit(failure_of("robot", error))
    launcher.emit(signals.Done())


def _commands_from(launcher: StreamChannel, job: Job) -> CommandState:
    """Threads keep it up to date, and end the robot's work when the launcher hangs up."""
    latched_folder = job.run.path if job.moves else None
    can_wait = not isinstance(job, Check)  # nobody could resume a check
    commands = CommandState(job.config, launcher.emit, can_wait, latched_folder)

    def take(message: Message) -> None:
        command = signals.unpack(message)
        assert isinstance(command, signals.RunCommand)
        answer = commands.acknowledge(command)
        if command.id is not None:
            launcher.emit(answer)

    def listen() -> None:
        with contextlib.suppress(ChannelClosed):
            while message := launcher.receive():
                take(message)

    def end_with_launcher() -> None:
        launcher.closed.wait()
        commands.end(KeyboardInterrupt())

    while message := launcher.receive(0):  # those given while this process was starting
        take(message)
    for task in (listen, end_with_launcher):
        threading.Thread(target=task, daemon=True).start()
    return commands


def _inherited_sockets(arguments: list[str]) -> dict[str, socket.socket]:
    """By peer. The descriptor of the run's lock is only held."""
    sockets = {}
    for argument in arguments:
        peer, descriptor = argument.split("=")
        os.set_inheritable(int(descriptor), False)
        if peer != "lock":
            sockets[peer] = socket.socket(fileno=int(descriptor))
    return sockets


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
