"""A worker, which is an agent that its learner has started, and what all agents share with it."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from smoothrl.core.errors import ChannelClosed, Quit, SafetyStop
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.fleet.protocol import RunDescription
from smoothrl.launch.sim.env_pool import Inference, make_pool
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.run.job import Job, WorkerJob
from smoothrl.serving.replica import Replicas
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.stream import StreamChannel

_FLUSH_SEC = 5.0  # for its last episodes, within the time that the learner waits at a run's end


def work(job: WorkerJob, launcher: StreamChannel) -> None:
    """The worker's role, here or on a cluster."""
    connector = Connector(job.url, job.config, job.token, job.certificate)
    description = connector.wait_for_run(warn=lambda _: None)
    with _spool_home(job.run) as home:
        folder = RunFolder.own(home / job.name, job.config, description.spec)
        folder.share_file.unlink(missing_ok=True)  # the learner says all that it needs
        own = replace(job, run=folder, learner_folder=str(job.run.path))
        _Worker(own, launcher, connector, description).run()
    launcher.closed.wait()


@contextlib.contextmanager
def _spool_home(run: RunFolder) -> Iterator[Path]:
    """In the run's folder, if this machine sees that."""
    if run.config_file.exists():
        yield run.path / "spool"
        return
    home = Path(tempfile.mkdtemp(prefix="smoothrl-"))
    try:
        yield home
    finally:
        shutil.rmtree(home, ignore_errors=True)


class _Worker:
    """It joins its simulations to the fleet server, the inference replicas and the launcher."""

    def __init__(
        self,
        job: WorkerJob,
        launcher: StreamChannel,
        connector: Connector,
        description: RunDescription,
    ) -> None:
        self._job = job
        self._launcher = launcher
        self._description = description
        self._replicas = Replicas(job.number, job.config.environment.num_envs, job.replica_key)
        self._controller = RunController(job.config, job.run, False, self._emit)
        self._controller.latches = False  # the run's own folder does
        self._client = FleetClient(
            connector, description.run, job.name, self._controller, self._emit
        )

    def run(self) -> None:
        threading.Thread(target=self._listen_to_launcher, daemon=True).start()
        with connected(self._client, self._description):
            run_pool(self._job, self._replicas, self._controller, self._emit)

    def _emit(self, event: events.Event) -> None:
        self._controller.log(event)
        self._client.log(event)
        if isinstance(event, events.Warning) and not self._client.is_over:
            self._launcher.emit(event)
        is_halted = isinstance(event, events.StateChanged) and event.state == "halted"
        if is_halted and self._job.config.timing.clock == "virtual":  # nobody is watching
            threading.Thread(target=self._controller.end).start()

    def _listen_to_launcher(self) -> None:
        with contextlib.suppress(ChannelClosed):
            while message := self._launcher.receive():
                changed = signals.unpack(message)
                assert isinstance(changed, signals.ReplicasChanged)
                self._replicas.urls = changed.urls
        self._controller.end()


def run_pool(job: Job, inference: Inference, controller: RunController, emit: Emit) -> None:
    def watch_latch() -> bool:
        pool.poll_latch()
        return False

    pool = make_pool(job, inference, emit, can_wait=True)
    controller.connect(pool.give)
    pool.run(watch_latch)


@contextlib.contextmanager
def connected(client: FleetClient, description: RunDescription) -> Iterator[None]:
    """A client that gives up stops its robots, and its reason is then the one to raise."""
    client.start(description.standing)
    try:
        yield
    except (Quit, SafetyStop) as ending:
        if client.failure:
            raise client.failure from None
        if isinstance(ending, SafetyStop):
            raise
    finally:
        client.leave(_FLUSH_SEC)
