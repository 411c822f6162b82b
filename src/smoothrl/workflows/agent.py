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
from smoothrl.launch.monitored import monitored
from smoothrl.launch.objects import make_inference
from smoothrl.launch.processes import one_robot as processes
from smoothrl.launch.worker import connected, folder_for, run_pool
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
    with _own_folder(spool, name) as (name, place):
        connector, last = Connector(url, config), _last_run(place, url)
        welcome = connector.first(warn, can_do_without=bool(last or exported))
        if exported and not (welcome or last):
            welcome = work_until_reached(exported, options, connector)
            if welcome is None:  # the operator has stopped it
                return {"episodes": 0, "undelivered": 0, "folder": str(head)}
        welcome = welcome or {"run": last, "spec": None}
        run_name = re.sub(r"[^\w-]", "_", welcome["run"])[-80:]
        folder = folder_for(welcome, place / run_name, connector)
        write_record(place / "last.json", LAST_RUN, {"url": url, "run": welcome["run"]})
        job, loggers = options.job(FleetWork, config, folder, name=name), list[events.Logger]()
        with (
            contextlib.ExitStack() as stack,
            folder.lock() as lock,
            monitored(job, lock, options.progress, loggers) as (controller, emit),
        ):
            client = FleetClient(connector, welcome["run"], name, controller, emit)
            loggers.append(client)
            stack.callback(_forget_if_over, client, place)
            emit(events.Notice(f"{name} works for {welcome['run']}, and spools in {folder.path}"))
            with connected(client, welcome, folder, warn) as result:
                if config.timing.clock == "wall" and config.environment.num_envs == 1:
                    processes.launch(job, emit, controller)
                else:
                    inference = make_inference(config, None, emit)
                    batcher = RunBatcher(inference, config.environment.num_envs)
                    run_pool(job, batcher, controller, emit)
        return {
            **result,
            "episodes": controller.own_status()["episodes"],
            "folder": str(folder.path),
        }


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
