"""Each role, from being handed its channels to reporting how it ended."""

import contextlib
import os
import socket
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from smoothrl.core import errors, interrupts, signals
from smoothrl.core.events import Emit
from smoothrl.core.protocols import Channel, Message
from smoothrl.core.timing import SECOND_NS, WallClock
from smoothrl.launch.objects import make_inference, open_env
from smoothrl.launch.simulated_eval import SimulatedEvaluation
from smoothrl.robot.commands import CommandState
from smoothrl.robot.job import Job, RobotContext
from smoothrl.robot.session import run_robot
from smoothrl.transport.stream import ReconnectingChannel, StreamChannel, local_channel

if TYPE_CHECKING:
    from smoothrl.rewards.scorer import Scorer
    from smoothrl.training.trainer import Trainer


NODE_VARIABLE = "SMOOTHRL_NODE"  # this machine's address, on a cluster of several
TIDY_ROLES = ("learner", "worker")  # at SIGTERM, one saves and the other delivers its episodes

_ERRORS = (
    *(errors.InputError, errors.DiskFull, errors.SafetyStop, errors.ChannelClosed),
    *(errors.Quit, KeyboardInterrupt),
)


def make_trainer(job: Job, emit: Emit) -> "Trainer":
    try:
        from smoothrl.training.trainer import Trainer  # only this role may need torch
    except ModuleNotFoundError as error:
        raise errors.InputError(f"training needs {error.name}: pip install {error.name}") from None
    config = job.config
    evaluate = SimulatedEvaluation(config, job.base).run if config.release.gate.episodes else None
    open_base = partial(make_inference, config, job.base, emit)
    return Trainer(config, job.run, emit, evaluate, job.checkpoint, lambda: open_base().handle)


def make_scorer(job: Job, emit: Emit) -> "Scorer":
    from smoothrl.rewards.scorer import Scorer

    config, train = job.config, job.config.train
    episodes = (train.warmup_episodes + train.episodes) * job.learns
    scorer = Scorer(config.reward_model, config.environment.first_prompt, emit, episodes)
    if job.trials:
        scorer.recall(job.run.training)
    return scorer


def run_role(
    role: str,
    job: Job,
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
                lines = {name: ReconnectingChannel(end, name, size) for name, end in peers.items()}
                for line in lines.values():
                    stack.callback(line.close)
                _drive(job, launcher, lines)
            elif role == "reward":
                _score(job, launcher)
            elif role == "inference" and not peers:
                _share_inference(job, launcher)
            elif not peers:  # a fleet's learner, whose episodes the launcher tells it of
                _answer(role, job, launcher, launcher)
            else:
                robot = local_channel(role, peers["robot"], "robot", job.config.async_.queue_size)
                stack.callback(robot.close)
                _answer(role, job, launcher, robot)
        except BaseException as error:
            if not (role in TIDY_ROLES and interrupts.is_terminated()):  # it then just dies
                launcher.emit(_failure(role, error))
        finally:
            launcher.close()  # before the others, so that it hears the cause first


def _drive(job: Job, launcher: StreamChannel, lines: dict[str, ReconnectingChannel]) -> None:
    folder = job.run.path if job.moves else None
    commands = CommandState(job.config, launcher.emit, not job.check, folder)

    def take(message: Message) -> None:
        command = signals.unpack(message)
        assert isinstance(command, signals.RunCommand)
        answer = commands.acknowledge(command)
        if command.id is not None:
            launcher.emit(answer)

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
    inference, learner = lines["inference"], lines.get("learner")
    context = RobotContext(WallClock(), inference, learner, launcher.emit, commands)
    with open_env(job.config.environment, job.env, job.learns) as env:
        try:  # the launcher hears the outcome first, in case closing hangs
            run_robot(job, env, context)
            launcher.emit(signals.Closing())
        except BaseException as error:
            launcher.emit(_failure("robot", error))
    launcher.emit(signals.Done())


def _answer(role: str, job: Job, launcher: StreamChannel, robot: Channel) -> None:
    """The inference and learner roles both just answer the robot's messages."""
    learner = make_trainer(job, launcher.emit) if role == "learner" else None
    handle = (learner or make_inference(job.config, job.base, launcher.emit)).handle
    try:
        with contextlib.suppress(errors.ChannelClosed):
            while (message := robot.receive()) is not None:
                robot.send(handle(message))
    finally:
        if learner:
            learner.close()
    launcher.closed.wait()


def _share_inference(job: Job, launcher: StreamChannel) -> None:
    from smoothrl.serving import replica, run_batcher

    def fail(error: BaseException) -> None:
        launcher.emit(_failure("inference", error))

    batches = run_batcher.RunBatcher(make_inference(job.config, job.base, launcher.emit))
    host = os.environ.get(NODE_VARIABLE, "127.0.0.1")
    with replica.serving(batches, host, job.peers["key"], fail) as url:
        launcher.emit(signals.Listening(url))
        launcher.closed.wait()


def _score(job: Job, launcher: StreamChannel) -> None:
    """Follow the recordings. A message from the launcher is answered once all have been scored."""
    scorer = make_scorer(job, launcher.emit)
    launcher.emit(signals.Loaded())
    with contextlib.suppress(errors.ChannelClosed):
        while True:
            asked = launcher.receive(time.monotonic_ns() + SECOND_NS // 4)
            scorer.catch_up(job.recordings())
            if asked:
                launcher.emit(signals.CaughtUp())


def error_from(failure: signals.RoleFailed) -> BaseException:
    kind = next((k for k in _ERRORS if k.__name__ in failure.kinds), errors.SmoothRLError)
    error = kind(failure.text)
    error.__cause__ = RuntimeError(f"in the {failure.role} role:\n{failure.traceback}")
    return error


def _failure(role: str, error: BaseException) -> signals.RoleFailed:
    ours = isinstance(error, errors.SmoothRLError)
    text = str(error) if ours else f"the {role} role failed: {errors.describe(error)}"
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return signals.RoleFailed(role, kinds, text, "".join(traceback.format_exception(error)))
