"""`smoothrl ui`: the dashboard of a run from its folder, or of a folder of runs."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from smoothrl.config.settings import validate
from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.launch.rendering import render_apart
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard import pages
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.monitoring.dashboard.runs import Runs
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.records.signals import RunCommand
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.prometheus import Metric


class _Archive(RunController):
    """It has no robot to give commands to. Versions can still be promoted."""

    def status(self, reads_folder: bool = True) -> Message:
        return {**status_on_disk(self.run, self.history), "is_archive": True}

    def metrics(self) -> list[Metric]:
        return []

    def command(self, by: str, command: RunCommand) -> NoReturn:
        raise RequestError(
            "this only shows the folder; a live run takes commands on its own port", 409
        )

    def change(self, by: str, wanted: Message) -> Message:
        self.command(by, RunCommand("settings"))


def view(folder: Path, endpoint: Endpoint, may_move: bool) -> None:
    """Until Ctrl-C. With `may_move`, a port that is taken gives way to any other."""
    endpoint.check()
    is_run = (folder / "run.json").exists()
    app = _Following(folder, endpoint) if is_run else _of_many(folder, endpoint)
    listener = endpoint.listen(may_move)
    with listener, control_api.serving(app, endpoint, listener):
        print(f"dashboard: {endpoint.url('http', listener)}", file=sys.stderr, flush=True)
        threading.Event().wait()


class _Following:
    """One folder's dashboard, which forgets all that it has read once that is of an older run."""

    def __init__(self, folder: Path, endpoint: Endpoint) -> None:
        self._folder = folder
        self._endpoint = endpoint
        self._open()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if RunFolder(self._folder).edition() != self._edition:
                self._open()
            app = self._app
        except (SmoothRLError, OSError) as error:
            app = control_api.with_access_checks(control_api.refusal(error), self._endpoint, {}, {})
        await app(scope, receive, send)

    def _open(self) -> None:
        edition = RunFolder(self._folder).edition()
        run = RunFolder.open(self._folder)
        controller = _Archive(validate(run.read_settings()), run, False)
        dashboard = Dashboard(controller, partial(render_apart, run))
        self._app = control_api.make_app(controller, dashboard, self._endpoint, {})
        self._edition = edition


def _of_many(folder: Path, endpoint: Endpoint) -> ASGIApp:
    """A request with `?run=NAME` goes to that run's own dashboard."""
    runs = Runs(folder)
    reader = ThreadPoolExecutor(1)
    comparison = Starlette(routes=[*runs.routes(reader), *pages.file_routes(ThreadPoolExecutor(2))])

    @cache
    def app_of(name: str) -> ASGIApp:
        paths = runs.paths()
        if name not in paths:
            raise RequestError(f"{folder} has no run {name[:200]!r}", 404)
        return _Following(paths[name], endpoint)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        name = QueryParams(scope["query_string"]).get("run")
        try:
            chosen = app_of(name) if name and scope["path"] not in pages.FILES else comparison
        except SmoothRLError as error:
            chosen = control_api.refusal(error)
        await chosen(scope, receive, send)

    return control_api.with_access_checks(app, endpoint, {}, {})
