"""A worker, which is an agent that its learner has started, and what all agents share with it."""

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from smoothrl.core.errors import ChannelClosed, Quit, SafetyStop
from smoothrl.core.protocols import Message
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.launch.sim.env_pool import EnvPool, Inference
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.records.spec_record import read_spec
from smoothrl.run.job import Job, WorkerJob
from smoothrl.serving.replica import Replicas
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.stream import StreamChannel

_FLUSH_SEC = 5.0


def work(job: WorkerJob, launcher: StreamChannel) -> None:
    """The worker's role, here or on a cluster."""
    config = job.config
    connector = Connector(job.url, config, job.token, job.certificate)
    welcome = connector.first(lambda _: None, can_do_without=False) or {}
    with contextlib.ExitStack() as stack:
        home = job.run.path / "spool"
        if not job.run.config_file.exists():  # this machine does not see the run's folder
            home = Path(tempfile.mkdtemp(prefix="smoothrl-"))
            stack.callback(shutil.rmtree, home, ignore_errors=True)
        folder = folder_for(welcome, home / job.name, connector)
        replicas = Replicas(job.number, config.environment.num_envs, job.replica_key)

        def emit(event: events.Event) -> None:
            controller.log(event)
            client.log(event)
            if isinstance(event, events.Warning) and not client.is_over:
                launcher.emit(event)
            if getattr(event, "state", None) == "halted" and config.timing.clock == "virtual":
                # As in one process: nobody is watching.
                threading.Thread(target=controller.end).start()

        def listen() -> None:
            with contextlib.suppress(ChannelClosed):
                while message := launcher.receive():
                    changed = signals.unpack(message)
                    assert isinstance(changed, signals.ReplicasChanged)
                    replicas.urls = changed.urls
            controller.end()

        controller = RunController(config, folder, False, emit)
        (folder.path / "share.json").unlink(missing_ok=True)  # the learner says all that it needs
        client = FleetClient(connector, welcome["run"], job.name, controller, emit)
        controller.latches = False  # the run's own folder does
        threading.Thread(target=listen, daemon=True).start()
        with connected(client, welcome, folder, lambda _: None):
            run_pool(replace(job, run=folder), replicas, controller, emit)
    launcher.closed.wait()


def run_pool(job: Job, inference: Inference, controller: RunController, emit: Emit) -> None:
    def watch_latch() -> bool:
        pool.poll_latch()
        return False

    pool = EnvPool(job, inference, emit, can_wait=True)
    controller.connect(pool.give)
    pool.run(watch_latch)


@contextlib.contextmanager
def connected(
    client: FleetClient, welcome: Message, folder: RunFolder, warn: Callable[[str], None]
) -> Iterator[Message]:
    result: Message = {}
    client.start(welcome.get("standing"))
    try:
        yield result
    except (Quit, SafetyStop) as ending:
        if client.failure:
            raise client.failure from None
        if isinstance(ending, SafetyStop):
            raise
    finally:
        result["undelivered"] = left = client.leave(_FLUSH_SEC)
        if left:
            warn(f"{left} episodes wait in {folder.path}, until this agent reaches their run again")


def folder_for(welcome: Message, path: Path, connector: Connector) -> RunFolder:
    spec = welcome["spec"] and read_spec(welcome["spec"])
    return RunFolder.own(path, connector.config, spec)
