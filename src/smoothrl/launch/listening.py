"""A run's control API and dashboard: where they listen, and for how long."""

import contextlib
import socket
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from smoothrl.config.schema import Config, ControlConfig
from smoothrl.core.errors import InputError
from smoothrl.launch.rendering import render_apart
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.run.job import Job
from smoothrl.storage.files import write_record
from smoothrl.storage.schemas import CONTROL
from smoothrl.transport.endpoint import Endpoint

if TYPE_CHECKING:
    from smoothrl.monitoring.control_api import SocketRoutes

DEFAULT_PORT = ControlConfig().port

_VIRTUAL_PORT = 8003  # so that a simulation never has the port where a robot's stop is expected


def listening(
    job: Job,
    controller: RunController,
    emit: events.Emit,
    afterwards: contextlib.ExitStack,
    socket_routes: "SocketRoutes",
) -> contextlib.AbstractContextManager[None]:
    """For a run that a person or an agent must reach, so an address that cannot be had ends it."""
    endpoint = stated_endpoint(job.config)
    endpoint.check()
    listener = afterwards.enter_context(endpoint.listen(_may_move(job)))
    return _serving(job, controller, emit, afterwards, endpoint, listener, socket_routes)


def showing_simulation(
    job: Job, controller: RunController, emit: events.Emit, afterwards: contextlib.ExitStack
) -> contextlib.AbstractContextManager[None]:
    """For a run on the virtual clock, which no address can refuse."""
    endpoint = stated_endpoint(job.config)
    if endpoint.port == DEFAULT_PORT:
        endpoint = replace(endpoint, port=_VIRTUAL_PORT)
    try:
        endpoint.check()
        listener = endpoint.listen(may_move=True)
    except InputError as error:
        emit(events.Warning(f"the dashboard is only on this machine, since {error}"))
        endpoint = replace(endpoint, host="127.0.0.1", tls_cert=None, tls_key=None)
        listener = endpoint.listen(may_move=True)
    afterwards.enter_context(listener)
    return _serving(job, controller, emit, afterwards, endpoint, listener, {})


def stated_endpoint(config: Config) -> Endpoint:
    control = config.control
    return Endpoint(
        control.host, control.port, control.tls_cert, control.tls_key, control.no_tls, "control"
    )


def _may_move(job: Job) -> bool:
    """On hardware an emergency stop must be where the operator expects it, as must a learner."""
    config = job.config
    if config.control.port != DEFAULT_PORT:
        return False
    if config.fleet.follow:
        return True
    awaits_agents = job.learns and not config.async_.rollout_workers
    return config.environment.sim and not awaits_agents


@contextlib.contextmanager
def _serving(
    job: Job,
    controller: RunController,
    emit: events.Emit,
    afterwards: contextlib.ExitStack,
    endpoint: Endpoint,
    listener: socket.socket,
    socket_routes: "SocketRoutes",
) -> Iterator[None]:
    from smoothrl.monitoring import control_api
    from smoothrl.monitoring.dashboard.routes import Dashboard

    run = job.run
    has_moved = endpoint.port not in (0, listener.getsockname()[1])
    if has_moved and endpoint.port == job.config.control.port:
        emit(events.Warning(f"control.port {endpoint.port} is taken, so this run has another"))
    dashboard = Dashboard(controller, partial(render_apart, run))
    app = control_api.make_app(controller, dashboard, endpoint, socket_routes)
    afterwards.enter_context(control_api.serving(app, endpoint, listener))
    afterwards.callback(dashboard.wait_for_pages)
    afterwards.push(lambda _kind, failure, _traceback: controller.conclude(failure))
    url = endpoint.url("http", listener)
    write_record(run.control_file, CONTROL, {"url": url, "certificate": endpoint.tls_cert})
    try:
        controller.url = url
        yield
    finally:
        controller.close()
        run.control_file.unlink(missing_ok=True)
