"""An agent that has an exported head, and no learner yet."""

import contextlib
import threading
from dataclasses import replace

from smoothrl.core.errors import Quit, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.waiting import backoff
from smoothrl.fleet.agent.connector import Connector
from smoothrl.launch.monitored import monitored
from smoothrl.launch.processes import one_robot as processes
from smoothrl.records import events
from smoothrl.records.signals import RunCommand
from smoothrl.run.job import Deployment
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.options import RunOptions

_REASON = "the learner is there"


def work_until_reached(
    folder: RunFolder, options: RunOptions, connector: Connector
) -> Message | None:
    """As `smoothrl run` does, but without a port. Returns the welcome, at the end of an episode."""
    in_real_time = [*options.overrides, {"timing": {"clock": "wall"}}]
    config = replace(options, overrides=in_real_time).config(folder.read_settings())
    welcomes: list[Message] = []
    over = threading.Event()

    def watch() -> None:
        for pause_sec in backoff():
            if over.wait(0.1 if welcomes else pause_sec):
                return
            status = controller.own_status()
            if not welcomes:
                with contextlib.suppress(SmoothRLError):
                    welcomes.extend(filter(None, [connector.first(lambda _: None, True)]))
            elif status["state"] in ("running", "waiting"):  # a robot at rest is left at rest
                controller.send(RunCommand("pause", reason=_REASON))
            elif (status["state"], status["reason"]) == ("paused", _REASON):
                is_handed_over.set()
                controller.end()

    is_handed_over = threading.Event()
    with folder.lock() as lock, folder.new_recordings("run") as recordings:
        job = options.job(
            Deployment,
            config,
            folder,
            set_name=recordings.folder.name,
            version=None,
            episodes=None,
            seed=config.train.seed,
        )
        with monitored(job, lock, options.progress) as (controller, emit):
            text = f"the learner is unreachable; working with {folder.path} meanwhile"
            emit(events.Warning(text))
            threading.Thread(target=watch, daemon=True).start()
            try:
                with contextlib.suppress(Quit):
                    processes.launch(job, emit, controller)
            finally:
                over.set()
    return connector.first(lambda _: None, False) if is_handed_over.is_set() else None
