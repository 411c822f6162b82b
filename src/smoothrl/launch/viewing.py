"""`smoothrl ui`: the dashboard of a run that does not serve its own."""

import sys
import threading
from pathlib import Path

from smoothrl.core.errors import RequestError
from smoothrl.core.protocols import Message
from smoothrl.core.settings import validate
from smoothrl.core.signals import RunCommand
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.prometheus import Metric


class _Archive(RunController):
    """It has no robot to give commands to. Versions can still be promoted."""

    def status(self) -> Message:
        status = {**status_on_disk(self.run), "is_archive": True}
        if status["state"] in ("starting", "running"):
            return status
        counts = ("episodes", "ticks", "chunks")
        stored = {k: v for k, v in self.run.result().items() if k.endswith(counts)}
        return status | stored

    def metrics(self) -> list[Metric]:
        return []

    def command(self, by: str, command: RunCommand) -> Message:
        raise RequestError(
            "this only shows the folder; a live run takes commands on its own port", 409
        )

    def change(self, by: str, wanted: Message) -> Message:
        return self.command(by, RunCommand("settings"))


def view(folder: Path, endpoint: Endpoint, may_move: bool) -> None:
    """Until Ctrl-C. With `may_move`, a port that is taken gives way to any other."""
    run = RunFolder.open(folder)
    controller = _Archive(validate(run.read_settings()), run, False)
    endpoint.check()
    listener = endpoint.listen(may_move)
    with listener, control_api.serving(controller, endpoint, listener, {}):
        print(f"dashboard: {endpoint.url('http', listener)}", file=sys.stderr, flush=True)
        threading.Event().wait()
