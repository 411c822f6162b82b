"""A role that is restarted when it crashes. A robot's own never is."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

from smoothrl.core import interrupts
from smoothrl.core.errors import (
    ChannelClosed,
    DiskFull,
    InputError,
    Quit,
    SafetyStop,
    SmoothRLError,
)
from smoothrl.launch.processes.role_process import RoleProcess
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events
from smoothrl.records.events import Emit
from smoothrl.records.signals import CatchUp, RoleChanged, RunCommand
from smoothrl.run.job import Job, Training

_POLL_SEC = 0.05  # while waiting for a role, short enough to obey a stop at once
_FIRST_BACKOFF_SEC = 0.5  # before a restart. It doubles with each crash in a row.
_MAX_BACKOFF_SEC = 30.0  # so that a cause which has been mended is soon noticed
_FULL_DISK_SEC = 15.0  # between restarts, while a person frees some space
_STABLE_SEC = 60.0  # a role that lived this long did not crash "in a row"


@contextlib.contextmanager
def tidying(*supervisors: "Supervisor") -> Iterator[None]:
    """After SIGTERM, pass it on to these roles, and let them save before they are ended."""
    try:
        yield
    finally:
        roles = [supervisor.role for supervisor in supervisors if supervisor.role]
        if interrupts.is_terminated():
            for role in roles:
                role.terminate()
            until = time.monotonic() + interrupts.SAVE_SEC
            for role in roles:
                role.wait(until)


class Supervisor:
    """It passes on a role's events. After `async.max_restarts` crashes in a row, the run fails.

    The exception is the learner, which is then given up, so that the robot can finish its work.
    """

    def __init__(
        self,
        name: str,
        job: Job,
        spawn: Callable[[Job], RoleProcess],
        emit: Emit,
        controller: RunController,
    ) -> None:
        self._name = name
        self._job = job
        self._spawn = spawn
        self._emit = emit
        self._controller = controller
        self._crashes = 0  # in a row
        self._has_restarted = False
        self._heard: set[type] = set()  # the kinds of event
        self._restart_at: float | None = None
        self.failure: SmoothRLError | None = None  # why it was given up
        self.role: RoleProcess | None = None
        self._start()

    def poll(self, until_ns: int = 0) -> None:
        if self._restart_at is not None and time.monotonic() >= self._restart_at:
            self._restart()
        if self.role is None:
            return
        try:
            while event := self.role.receive(until_ns):
                self._heard.add(type(event))
                self._emit(event)
        except SmoothRLError as error:
            if self._ends_the_run(error):
                raise
            self._crash(error)

    def wait_for(self, kind: type, ask: bool = False) -> None:
        """Until the role sends that signal, asking each of its successors too."""
        asked = None
        while kind not in self._heard:
            if ask and self.role and self.role is not asked:
                asked = self.role
                with contextlib.suppress(ChannelClosed):
                    asked.channel.emit(CatchUp())
            if self._controller.stopped_at:
                raise Quit
            self.poll()
            time.sleep(_POLL_SEC)

    def hang_up(self) -> None:
        if self.role:
            self.role.hang_up()

    def end(self) -> None:
        if self.role:
            self.role.end()

    def _start(self) -> None:
        self.role = self._spawn(self._job)
        self._emit(RoleChanged(self._name, "running"))

    def _restart(self) -> None:
        self._job = replace(self._job, config=self._controller.config)
        if isinstance(self._job, Training):  # it goes on from its newest checkpoint
            self._job = replace(self._job, checkpoint=None)
        self._restart_at = None
        self._has_restarted = True
        self._start()
        self._emit(events.Notice(f"restarted the {self._name} process"))

    def _ends_the_run(self, error: SmoothRLError) -> bool:
        """Whether a restart would be unsafe, or would only fail again."""
        is_stop = isinstance(error, SafetyStop) and not isinstance(error, DiskFull)
        is_bad_input = isinstance(error, InputError) and not self._has_restarted
        return is_stop or is_bad_input or not self._controller.is_accepted

    def _crash(self, error: SmoothRLError) -> None:
        assert self.role is not None
        self.role.end()
        if time.monotonic() - self.role.started_at > _STABLE_SEC:
            self._crashes = 0
        self.role = None
        if isinstance(error, DiskFull):  # which is no fault of the role's
            self._controller.send(RunCommand("fault", reason=str(error)))
            self._restart_in(_FULL_DISK_SEC, error)
            return
        self._crashes += 1
        if self._crashes <= self._job.config.async_.max_restarts:
            doublings = min(self._crashes - 1, 16)  # or a float would overflow
            self._restart_in(min(_FIRST_BACKOFF_SEC * 2**doublings, _MAX_BACKOFF_SEC), error)
        elif self._name == "learner":
            self.failure = error
            self._report(error, "gone", "it is given up, and the robot carries on with its head")
        else:
            raise error

    def _restart_in(self, seconds: float, error: SmoothRLError) -> None:
        self._restart_at = time.monotonic() + seconds
        self._report(error, "restarting", f"restarting it in {seconds:g} s")

    def _report(
        self, error: SmoothRLError, state: Literal["restarting", "gone"], then: str
    ) -> None:
        self._emit(RoleChanged(self._name, state))
        self._emit(events.Alert(f"{error}; {then}", str(error.__cause__ or "")))
