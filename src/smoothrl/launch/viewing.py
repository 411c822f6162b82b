"""`smoothrl ui`: the dashboard of a run that does not serve its own."""

import contextlib
import json
import sys
import threading
from pathlib import Path

from smoothrl.core.errors import RequestError
from smoothrl.core.interfaces import Message
from smoothrl.launch.resolve import resolve
from smoothrl.monitor import control_api
from smoothrl.monitor.desk import Desk
from smoothrl.monitor.snapshot import status_on_disk
from smoothrl.store.run_folder import RunFolder
from smoothrl.wire.endpoint import Endpoint
from smoothrl.wire.prometheus import Figure


class _Archive(Desk):
    """It has no robot to give orders to. Versions can still be promoted."""

    def status(self) -> Message:
        status = {**status_on_disk(self.run), "is_archive": True}
        if status["state"] in ("starting", "running"):
            return status
        with contextlib.suppress(OSError, ValueError, AttributeError):
            summary = json.loads(self.run.summary_file.read_bytes())
            status |= {
                k: v
                for k, v in summary.items()
                if k == "episodes" or k.endswith(("ticks", "chunks"))
            }
        return status

    def metrics(self) -> list[Figure]:
        return []

    def order(self, by: str, name: str, **details: object) -> Message:
        raise RequestError(
            "this only shows the folder; a live run takes orders on its own port", 409
        )

    def change(self, by: str, wanted: Message) -> Message:
        return self.order(by, "settings")


def view(folder: Path, endpoint: Endpoint, may_move: bool) -> None:
    """Until Ctrl-C. With `may_move`, a port that is taken gives way to any other."""
    run = RunFolder.open(folder)
    desk = _Archive(resolve([run.read_settings()]), run, False)
    endpoint.check()
    listener = endpoint.listen(may_move)
    with listener, control_api.serving(desk, endpoint, listener, {}):
        print(f"dashboard: {endpoint.url('http', listener)}", file=sys.stderr, flush=True)
        threading.Event().wait()
