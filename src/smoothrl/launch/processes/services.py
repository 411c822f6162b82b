"""The roles that only answer: inference, the learner and the reward model."""

import contextlib
import os
import time
from collections.abc import Callable

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Channel, Message
from smoothrl.core.timing import SECOND_NS
from smoothrl.launch.objects import make_inference
from smoothrl.launch.processes.failures import failure_of
from smoothrl.launch.roles import answering, make_scorer, make_trainer
from smoothrl.records import signals
from smoothrl.run.job import Job, ReplicaJob, Training
from smoothrl.transport.stream import StreamChannel

NODE_VARIABLE = "SMOOTHRL_NODE"  # this machine's address, on a cluster of several


def infer(job: Job, launcher: StreamChannel, robot: Channel) -> None:
    _answer(robot, make_inference(job.config, job.base, launcher.emit).handle)
    launcher.closed.wait()


def learn(job: Training, launcher: StreamChannel, driver: Channel) -> None:
    trainer = make_trainer(job, launcher.emit)
    try:
        _answer(driver, answering(trainer))
    finally:
        trainer.close()
    launcher.closed.wait()


def infer_for_workers(job: ReplicaJob, launcher: StreamChannel) -> None:
    from smoothrl.serving import replica, run_batcher

    def fail(error: BaseException) -> None:
        launcher.emit(failure_of("inference", error))

    config = job.config
    robots = config.async_.rollout_workers * config.environment.num_envs  # any may turn to this one
    batches = run_batcher.RunBatcher(make_inference(config, job.base, launcher.emit, robots))
    host = os.environ.get(NODE_VARIABLE, "127.0.0.1")
    with replica.serving(batches, host, job.key, fail) as url:
        launcher.emit(signals.Listening(url))
        launcher.closed.wait()


def score(job: Job, launcher: StreamChannel) -> None:
    """Follow the recordings. The launcher's CatchUp is answered once all have been scored."""
    scorer = make_scorer(job, launcher.emit)
    launcher.emit(signals.Loaded())
    with contextlib.suppress(ChannelClosed):
        while True:
            asked = launcher.receive(time.monotonic_ns() + SECOND_NS // 4)
            scorer.catch_up(job.recordings())
            if asked:
                launcher.emit(signals.CaughtUp())


def _answer(channel: Channel, handle: Callable[[Message], Message]) -> None:
    with contextlib.suppress(ChannelClosed):
        while True:
            message = channel.receive()
            if message is None:
                return
            channel.send(handle(message))
