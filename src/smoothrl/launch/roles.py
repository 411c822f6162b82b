"""Each role, from being handed its channels to reporting how it ended."""

import contextlib
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from smoothrl.core import errors
from smoothrl.core.protocols import Channel, Message
from smoothrl.core.timing import SECOND_NS, WallClock
from smoothrl.launch.parts import Parts
from smoothrl.launch.simulated_eval import SimulatedEvaluation
from smoothrl.robot.commands import CommandState
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.session import run_robot
from smoothrl.serving.inference import InferenceRole
from smoothrl.transport.stream import ReconnectingChannel, StreamChannel, local_channel

if TYPE_CHECKING:
    from smoothrl.rewards.scorer import Scorer
    from smoothrl.training.trainer import Learner

Emit = Callable[[Message], None]

NODE_VARIABLE = "SMOOTHRL_NODE"  # this machine's address, on a cluster of several

_ERRORS = (
    *(errors.InputError, errors.DiskFull, errors.SafetyStop, errors.ChannelClosed),
    *(errors.Quit, KeyboardInterrupt),
)


def make_inference(job: Job, parts: Parts, emit: Emit) -> InferenceRole:
    base, is_foreign = parts.open_base(job.config, lambda text: emit({"warning": text}))
    return InferenceRole(base, job.config, is_foreign)


def make_learner(job: Job, parts: Parts, emit: Emit) -> "Learner":
    try:
        from smoothrl.training.trainer import Learner  # only this role may need torch
    except ModuleNotFoundError as error:
        raise errors.InputError(f"training needs {error.name}: pip install {error.name}") from None
    evaluate = (
        SimulatedEvaluation(job.config, parts).run if job.config.release.gate.episodes else None
    )
    return Learner(
        job.config,
        job.run,
        emit,
        evaluate,
        job.checkpoint,
        lambda: make_inference(job, parts, emit).handle,
    )


def make_scorer(job: Job, emit: Emit) -> "Scorer":
    from smoothrl.rewards.scorer import Scorer

    return Scorer(job.config, emit)


def play(
    role: str,
    job: Job,
    parts: Parts,
    launcher: StreamChannel,
    peers: dict[str, socket.socket],
    work: Callable[[Job, StreamChannel], None] | None = None,
) -> None:
    """Run a role on the wall clock. The launcher ends it by hanging up."""
    with contextlib.ExitStack() as stack:
        try:
            if work:
                work(job, launcher)
            elif role == "robot":
                size = job.config.async_.queue_size
                lines = {
                    name: ReconnectingChannel(door, name, size) for name, door in peers.items()
                }
                for line in lines.values():
                    stack.callback(line.close)
                _drive(job, parts, launcher, lines)
            elif role == "reward":
                _score(job, launcher)
            elif role == "inference" and not peers:
                _share_inference(job, parts, launcher)
            elif not peers:  # a fleet's learner, whose episodes the launcher tells it of
                _answer(role, job, parts, launcher, launcher)
            else:
                robot = local_channel(role, peers["robot"], "robot", job.config.async_.queue_size)
                stack.callback(robot.close)
                _answer(role, job, parts, launcher, robot)
        except BaseException as error:
            launcher.send({"error": _error_message(role, error)})
        finally:
            launcher.close()  # before the others, so that it hears the cause first


def _drive(
    job: Job, parts: Parts, launcher: StreamChannel, lines: dict[str, ReconnectingChannel]
) -> None:
    commands = CommandState(
        job.config, launcher.send, not job.check, job.run.path if job.moves else None
    )

    def take(command: Message) -> None:
        refusal = None
        try:
            commands.give(command)
        except errors.SmoothRLError as error:
            refusal = str(error)
        if "id" in command:
            launcher.send({"ack": command["id"], "refusal": refusal})

    def listen() -> None:
        with contextlib.suppress(errors.ChannelClosed):
            while command := launcher.receive():
                take(command)

    def end_with_launcher() -> None:
        launcher.closed.wait()
        commands.end(KeyboardInterrupt())

    while command := launcher.receive(0):  # those given while this process was starting
        take(command)
    for task in (listen, end_with_launcher):
        threading.Thread(target=task, daemon=True).start()
    context = RobotContext(
        WallClock(), lines["inference"], lines.get("learner"), launcher.send, commands
    )
    with parts.open_env(job.config) as env:
        try:  # the launcher hears the outcome first, in case closing hangs
            run_robot(job, env, context)
            launcher.send({"closing": True})
        except BaseException as error:
            launcher.send({"error": _error_message("robot", error)})
    launcher.send({"done": True})


def _answer(role: str, job: Job, parts: Parts, launcher: StreamChannel, robot: Channel) -> None:
    """The inference and learner roles both just answer the robot's messages."""
    learner = make_learner(job, parts, launcher.send) if role == "learner" else None
    handle = (learner or make_inference(job, parts, launcher.send)).handle
    with contextlib.suppress(errors.ChannelClosed):
        while (message := robot.receive()) is not None:
            robot.send(handle(message))
    if learner:
        learner.save()
    launcher.closed.wait()


def _share_inference(job: Job, parts: Parts, launcher: StreamChannel) -> None:
    from smoothrl.serving import replica, run_batcher

    def fail(error: BaseException) -> None:
        launcher.send({"error": _error_message("inference", error)})

    batches = run_batcher.RunBatcher(make_inference(job, parts, launcher.send))
    host = os.environ.get(NODE_VARIABLE, "127.0.0.1")
    with replica.serving(batches, host, job.place["key"], fail) as url:
        launcher.send({"listening": url})
        launcher.closed.wait()


def _score(job: Job, launcher: StreamChannel) -> None:
    """Follow the recordings. A message from the launcher is answered once all have been scored."""
    scorer = make_scorer(job, launcher.send)
    launcher.send({"ready": True})
    with contextlib.suppress(errors.ChannelClosed):
        while True:
            asked = launcher.receive(time.monotonic_ns() + SECOND_NS // 4)
            scorer.catch_up(job.recordings())
            if asked:
                launcher.send({"caught_up": True})


def error_from(message: Message) -> BaseException:
    kind = next((k for k in _ERRORS if k.__name__ in message["kinds"]), errors.SmoothRLError)
    error = kind(message["text"])
    error.__cause__ = RuntimeError(f"in the {message['role']} role:\n{message['traceback']}")
    return error


def _error_message(role: str, error: BaseException) -> Message:
    ours = isinstance(error, errors.SmoothRLError)
    return {
        "role": role,
        "kinds": [kind.__name__ for kind in type(error).__mro__],
        "text": str(error) if ours else f"the {role} role failed: {errors.describe(error)}",
        "traceback": "".join(traceback.format_exception(error)),
    }
