"""A run's control API and dashboard: where they listen, and for how long."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from smoothrl.config.schema import ControlConfig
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


@contextlib.contextmanager
def listening(
    job: Job,
    controller: RunController,
    emit: events.Emit,
    afterwards: contextlib.ExitStack,
    socket_routes: "SocketRoutes | None",
) -> Iterator[None]:
    """Without `socket_routes` the run is on the virtual clock, and no address can refuse it."""
    from smoothrl.monitoring import control_api
    from smoothrl.monitoring.dashboard.routes import Dashboard

    control, run = job.config.control, job.run
    tls = (control.tls_cert, control.tls_key, control.no_tls)
    endpoint = Endpoint(control.host, control.port, *tls, "control")
    if socket_routes is None:
        endpoint, may_move = _for_a_simulation(endpoint, emit), True
    else:
        endpoint.check()
        # On hardware an emergency stop must be where the operator expects it, as must a learner.
        is_awaited = job.learns and not job.config.async_.rollout_workers
        may_move = bool(job.config.fleet.follow) or (job.config.environment.sim and not is_awaited)
        may_move &= control.port == DEFAULT_PORT
    listener = afterwards.enter_context(endpoint.listen(may_move))
    if control.port == endpoint.port not in (0, listener.getsockname()[1]):
        emit(events.Warning(f"control.port {control.port} is taken, so this run has another"))
    url, dashboard = (
        endpoint.url("http", listener),
        Dashboard(controller, partial(render_apart, run)),
    )
    app = control_api.make_app(controller, dashboard, endpoint, socket_routes or {})
    afterwards.enter_context(control_api.serving(app, endpoint, listener))
    afterwards.callback(dashboard.wait_for_pages)
    afterwards.push(lambda _, failure, __: controller.conclude(failure))
    write_record(run.control_file, CONTROL, {"url": url, "certificate": endpoint.tls_cert})
    try:
        controller.url = url
        yield
    finally:
        controller.close()
        run.control_file.unlink(missing_ok=True)


def _for_a_simulation(stated: Endpoint, emit: events.Emit) -> Endpoint:
    stated = replace(stated, port=_VIRTUAL_PORT) if stated.port == DEFAULT_PORT else stated
    try:
        stated.check()
        stated.listen(may_move=True).close()
    except InputError as error:
        emit(events.Warning(f"the dashboard is only on this machine, since {error}"))
        return replace(stated, host="127.0.0.1", tls_cert=None, tls_key=None)
    return stated
