"""A fleet's agent, from its first contact with the learner to its last episode's delivery."""

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.fleet.protocol import RunDescription
from smoothrl.launch.monitored import monitored
from smoothrl.launch.objects import make_inference
from smoothrl.launch.processes import wall_clock
from smoothrl.launch.worker import connected, run_pool
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.run.job import FleetWork
from smoothrl.serving.run_batcher import RunBatcher
from smoothrl.storage.files import read_record, try_lock, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import LAST_RUN
from smoothrl.transport.dial import websocket_url
from smoothrl.workflows.offline_agent import work_until_reached
from smoothrl.workflows.options import RunOptions


def agent(
    options: RunOptions, url: str, name: str | None, spool: Path, head: Path | None
) -> Message:
    """`smoothrl agent`. Returns its `folder`, its `episodes`, and how many are `undelivered`."""
    websocket_url(url)
    exported = RunFolder.open(head) if head else None
    config = options.config(exported.read_settings() if exported else None)
    connector = Connector(url, config)
    with _own_folder(spool, name) as (name, place):
        description = _find_run(connector, _last_run(place, url), exported, options)
        if description is None:
            return {"episodes": 0, "undelivered": 0, "folder": str(head)}
        path = place / _as_file_name(description.run)[-80:]
        folder = RunFolder.own(path, config, description.spec)
        write_record(place / "last.json", LAST_RUN, {"url": url, "run": description.run})
        job = options.job(FleetWork, config, folder, name=name)
        return _work(job, connector, description, options.progress)


def _find_run(
    connector: Connector, last_run: str | None, exported: RunFolder | None, options: RunOptions
) -> RunDescription | None:
    """The run to work for. None if the operator stops the agent before there is one.

    The learner is always tried first, so that nothing moves if it refuses this agent.
    """
    if last_run:
        return connector.look() or RunDescription(last_run)
    if exported is None:
        return connector.wait_for_run(warn)
    if description := connector.look():
        return description
    if work_until_reached(exported, options, connector):
        return connector.wait_for_run(warn=lambda _: None)
    return None


def _work(
    job: FleetWork, connector: Connector, description: RunDescription, progress: bool
) -> Message:
    folder = job.run.path
    loggers: list[events.Logger] = []  # the client joins them, once there is a controller for it
    with job.run.lock() as lock, monitored(job, lock, progress, loggers) as (controller, emit):
        client = FleetClient(connector, description.run, job.name, controller, emit)
        loggers.append(client)
        emit(events.Notice(f"{job.name} works for {description.run}, and spools in {folder}"))
        try:
            with connected(client, description):
                _run_robots(job, controller, emit)
        finally:
            _forget_if_over(client, folder.parent)
            if left := client.undelivered:
                warn(f"{left} episodes wait in {folder}, until this agent reaches their run again")
    return {
        "undelivered": client.undelivered,
        "episodes": controller.own_status()["episodes"],
        "folder": str(folder),
    }


def _run_robots(job: FleetWork, controller: RunController, emit: events.Emit) -> None:
    config = job.config
    robots = config.environment.num_envs
    if config.timing.clock == "wall" and robots == 1:
        wall_clock.launch(job, emit, controller)
    else:
        batcher = RunBatcher(make_inference(config, None, emit, robots), robots)
        run_pool(job, batcher, controller, emit)


@contextlib.contextmanager
def _own_folder(spool: Path, name: str | None) -> Iterator[tuple[str, Path]]:
    """A folder for each name. Without one, it is the host's, numbered if that is in use here."""
    if name is not None and not (0 < len(name) <= 64 and name.isprintable() and name.strip()):
        raise InputError("--name must be 1 to 64 printable characters")
    for number in count(1):
        chosen = name or _host_name(number)
        place = spool / _as_file_name(chosen)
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


def _host_name(number: int) -> str:
    host = socket.gethostname()[:56]  # which leaves room for the number
    return host if number == 1 else f"{host}-{number}"


def _as_file_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)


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
