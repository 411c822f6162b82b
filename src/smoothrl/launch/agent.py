"""A fleet's agent, from its first contact with the learner to its last episode's delivery."""

import contextlib
import os
import re
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from smoothrl.core import events
from smoothrl.core.errors import ChannelClosed, InputError, Quit, SafetyStop
from smoothrl.core.events import Emit
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.fleet.client import FleetClient
from smoothrl.fleet.connector import Connector
from smoothrl.launch import launcher, processes
from smoothrl.launch.env_pool import EnvPool, Inference
from smoothrl.launch.objects import make_inference
from smoothrl.launch.offline_agent import work_until_reached
from smoothrl.launch.options import RunOptions
from smoothrl.monitoring.controller import RunController
from smoothrl.robot.job import Job
from smoothrl.serving.replica import Replicas
from smoothrl.serving.run_batcher import RunBatcher
from smoothrl.storage.files import read_record, try_lock, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import LAST_RUN, read_spec
from smoothrl.transport.dial import websocket_url
from smoothrl.transport.stream import StreamChannel

_FLUSH_SEC = 5.0


def agent(
    options: RunOptions, url: str, name: str | None, spool: Path, head: Path | None
) -> Message:
    """`smoothrl agent`. Returns its `folder`, its `episodes`, and how many are `undelivered`."""
    websocket_url(url)
    exported = RunFolder.open(head) if head else None
    config = options.config(exported.read_settings() if exported else None)
    with _own_folder(spool, name) as (name, place):
        connector, last = Connector(url, config), _last_run(place, url)
        welcome = connector.first(warn, can_do_without=bool(last or exported))
        if exported and not (welcome or last):
            welcome = work_until_reached(exported, options, connector)
            if welcome is None:  # the operator has stopped it
                return {"episodes": 0, "undelivered": 0, "folder": str(head)}
        welcome = welcome or {"run": last, "spec": None}
        run_name = re.sub(r"[^\w-]", "_", welcome["run"])[-80:]
        folder = _folder_for(welcome, place / run_name, connector)
        write_record(place / "last.json", LAST_RUN, {"url": url, "run": welcome["run"]})
        job, loggers = options.job(config, folder, robot=name), list[events.Logger]()
        with (
            contextlib.ExitStack() as stack,
            folder.lock() as lock,
            launcher.monitored(job, lock, options.progress, loggers) as (controller, emit),
        ):
            client = FleetClient(connector, welcome["run"], name, controller, emit)
            loggers.append(client)
            stack.callback(_forget_if_over, client, place)
            emit(events.Notice(f"{name} works for {welcome['run']}, and spools in {folder.path}"))
            with _connected(client, welcome, folder, warn) as result:
                if config.timing.clock == "wall" and config.environment.num_envs == 1:
                    processes.launch(job, emit, controller)
                else:
                    inference = make_inference(config, None, emit)
                    batcher = RunBatcher(inference, config.environment.num_envs)
                    _run_pool(job, batcher, controller, emit)
        return {
            **result,
            "episodes": controller.own_status()["episodes"],
            "folder": str(folder.path),
        }


def worker(job: Job, launcher: StreamChannel) -> None:
    """A role that the learner's own launcher started, here or on a cluster."""
    place, config = job.peers, job.config
    connector = Connector(place["url"], config, place["token"], place["certificate"])
    welcome = connector.first(lambda _: None, can_do_without=False) or {}
    with contextlib.ExitStack() as stack:
        home = job.run.path / "spool"
        if not job.run.config_file.exists():  # this machine does not see the run's folder
            home = Path(tempfile.mkdtemp(prefix="smoothrl-"))
            stack.callback(shutil.rmtree, home, ignore_errors=True)
        folder = _folder_for(welcome, home / job.robot, connector)
        replicas = Replicas(place["number"], config.environment.num_envs, place["key"])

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
                    replicas.urls = message["replicas"]
            controller.end()

        controller = RunController(config, folder, False, emit)
        (folder.path / "share.json").unlink(missing_ok=True)  # the learner says all that it needs
        client = FleetClient(connector, welcome["run"], job.robot, controller, emit)
        controller.latches = False  # the run's own folder does
        threading.Thread(target=listen, daemon=True).start()
        with _connected(client, welcome, folder, lambda _: None):
            _run_pool(replace(job, run=folder), replicas, controller, emit)
    launcher.closed.wait()


def _run_pool(job: Job, inference: Inference, controller: RunController, emit: Emit) -> None:
    def watch_latch() -> bool:
        pool.poll_latch()
        return False

    pool = EnvPool(job, inference, emit, can_wait=True)
    controller.connect(pool.give)
    pool.run(watch_latch)


@contextlib.contextmanager
def _connected(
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


def _folder_for(welcome: Message, path: Path, connector: Connector) -> RunFolder:
    spec = welcome["spec"] and read_spec(welcome["spec"])
    return RunFolder.own(path, connector.config, spec)


@contextlib.contextmanager
def _own_folder(spool: Path, name: str | None) -> Iterator[tuple[str, Path]]:
    """A folder for each name. Without one, it is the host's, numbered if that is in use here."""
    if name is not None and not (0 < len(name) <= 64 and name.isprintable() and name.strip()):
        raise InputError("--name must be 1 to 64 printable characters")
    for number in count(1):
        chosen = name or socket.gethostname()[:56] + f"-{number}" * (number > 1)
        place = spool / re.sub(r"[^\w-]", "_", chosen)
        try:
            place.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(place, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot spool in {place}: {error.strerror}; change --spool") from None
        try:
            if try_lock(descriptor):
                yield chosen, place
                return
        finally:
            os.close(descriptor)
        if name:
            raise InputError(f"an agent called {name} is using {place}; choose another --name")


def _forget_if_over(client: FleetClient, place: Path) -> None:
    """So that it does not carry on, cut off, for a run that has ended or refused it."""
    if client.is_over or isinstance(client.failure, InputError):
        (place / "last.json").unlink(missing_ok=True)


def _last_run(place: Path, url: str) -> str | None:
    """The unfinished run that it last worked for at this address."""
    with contextlib.suppress(OSError, ValueError):
        last = read_record(place / "last.json", LAST_RUN)
        return str(last["run"]) if last["url"] == url else None
    return None
