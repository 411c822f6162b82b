"""An agent that has an exported head, and no learner yet."""

import contextlib
import threading
from dataclasses import replace

from smoothrl.core.errors import Quit, SmoothRLError
from smoothrl.core.waiting import backoff
from smoothrl.fleet.agent.connector import Connector
from smoothrl.launch.monitored import monitored
from smoothrl.launch.processes import wall_clock
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.records.signals import RunCommand
from smoothrl.run.job import Deployment
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.options import RunOptions

_REASON = "the learner is there"
_POLL_SEC = 0.1  # for the robot to have come to rest


def work_until_reached(folder: RunFolder, options: RunOptions, connector: Connector) -> bool:
    """As `smoothrl run` does, but without a port.

    Returns true at the end of an episode once the learner is there, and false if it is stopped.
    """
    in_real_time = [*options.overrides, {"timing": {"clock": "wall"}}]
    config = replace(options, overrides=in_real_time).config(folder.read_settings())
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
            lookout = _Lookout(connector, controller, emit)
            threading.Thread(target=lookout.watch, daemon=True).start()
            try:
                with contextlib.suppress(Quit):
                    wall_clock.launch(job, emit, controller)
            finally:
                lookout.over.set()
    return lookout.has_handed_over


class _Lookout:
    """It waits for the learner, and then ends the deployment between two episodes."""

    def __init__(self, connector: Connector, controller: RunController, emit: events.Emit) -> None:
        self._connector = connector
        self._controller = controller
        self._emit = emit
        self._told: str | None = None
        self.over = threading.Event()
        self.has_handed_over = False

    def watch(self) -> None:
        for pause_sec in backoff():
            if self.over.wait(pause_sec):
                return
            if self._finds_learner():
                break
        while not self.over.wait(_POLL_SEC):
            status = self._controller.own_status()
            if status["state"] in ("running", "waiting"):  # a robot at rest is left at rest
                self._controller.send(RunCommand("pause", reason=_REASON))
            elif status["state"] == "paused" and status["reason"] == _REASON:
                self.has_handed_over = True
                self._controller.end()

    def _finds_learner(self) -> bool:
        try:
            return self._connector.look() is not None
        except SmoothRLError as error:
            if str(error) != self._told:
                self._emit(events.Warning(f"the learner cannot be used: {error}"))
            self._told = str(error)
            return False
