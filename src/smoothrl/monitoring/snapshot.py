"""The status of a run as its folder tells it, for a run that does not listen or has ended."""

import contextlib
import threading
import time
from collections.abc import Callable

from smoothrl.config.settings import validate
from smoothrl.core.errors import NewerFormat, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.detector import detector_figures
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.progress import Plan, Progress, at_the_end, is_after_training
from smoothrl.monitoring.verdicts import LastVerdict, last_verdict
from smoothrl.records import events
from smoothrl.storage import latch
from smoothrl.storage.files import dumped, read_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import STATUS

_EVERY_SEC = 1.0  # between writes, as a simulation may end hundreds of episodes in one
_KILLED = "it ended without a summary, as after a kill or a power cut"
# The states of a fleet's robots, by how soon they need the operator.
_NOT_RUNNING = ("pausing", "estopped", "halted", "judging", "waiting", "paused")
_OF_A_SUMMARY = ("episodes", "ticks", "chunks", "base", "warmup", "training", "final", "diagnosis")


class StatusFile(events.Logger):
    """The file means something only while the folder is in use, so it need not outlast a crash."""

    def __init__(self, run: RunFolder, status: Callable[[], Message]) -> None:
        self._file = run.status_file
        self._status = status
        self._written_at = 0.0
        self._guard = threading.Lock()
        self._phase = ""
        self.close()

    def log(self, event: events.Event) -> None:
        if isinstance(event, events.EpisodeEnded):
            if time.monotonic() - self._written_at >= _EVERY_SEC or event.phase != self._phase:
                self._written_at = time.monotonic()
                self._phase = event.phase
                self.write()
        elif isinstance(event, events.StateChanged) and event.state != "idle":
            self.write()

    def write(self) -> None:
        partial = self._file.with_suffix(".partial")
        with self._guard, contextlib.suppress(OSError):
            partial.write_bytes(dumped(STATUS, STATUS.write(self._status())))
            partial.replace(self._file)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()


def status_on_disk(run: RunFolder, history: History | None = None) -> Message:
    """Once it has `ended`, `outcome` is the summary's status, or `killed` if that is missing."""
    status: Message = {"state": "starting", "reason": None}
    if is_live := run.is_in_use():
        with contextlib.suppress(OSError, ValueError, NewerFormat):
            status = read_record(run.status_file, STATUS)
    else:
        status |= {"state": "ended", "outcome": None}
    with contextlib.suppress(SmoothRLError):  # a folder without its config has no figures
        history = history or History(run, validate(run.read_settings()))
        with history.guard:
            history.refresh()
            status |= live_figures(history, status) if is_live else _of_an_ended_run(run, history)
            status["last_verdict"] = newest_verdict(history, status)
            status["detector"] = detector_figures(run, history.sets.get("train", []))
            status["versions"] = history.registry.slots()
    if latched := latch.reason(run.path):
        status |= {"state": "estopped", "reason": f"emergency stop: {latched}"}
    return without_false_final(status | {"folder": str(run.path)})


def fleet_state(state: str, robots: list[Message]) -> str:
    """A fleet is running only while some robot may be. One that is cut off may."""
    states = {robot["state"] for robot in robots} - {"left"}
    if state != "running" or not states or not states.issubset(_NOT_RUNNING):
        return state
    return next(name for name in _NOT_RUNNING if name in states)


def without_false_final(status: Message) -> Message:
    """The base's trials stand in for the final ones only in a run that was done without a head."""
    final = status.get("final")
    if final and not final["version"] and status.get("outcome") != "done":
        return status | {"final": None}
    return status


def live_figures(history: History, status: Message) -> Message:
    own = status.get("set")
    phase = (status.get("progress") or {}).get("phase")
    is_ending = status["state"] in ("finishing", "ended")
    is_trained = own or phase is None or is_after_training(phase) or is_ending
    return history.figures(own, history.registry.final if is_trained else None)


def newest_verdict(
    history: History, status: Message, robot: Message | None = None
) -> LastVerdict | None:
    """Of the run that has this `status`, or of one entry of its `robots`."""
    name = status.get("set") or history.newest
    if name is None:
        return None
    recordings = history.run.recordings(name)
    rows = history.sets.get(name, [])
    if robot:
        return last_verdict(recordings, rows, robot["state"], robot["name"])
    return last_verdict(recordings, rows, status["state"])


def _of_an_ended_run(run: RunFolder, history: History) -> Message:
    summary = run.result()
    current = history.registry.final
    version = (summary.get("final") or {}).get("version", current)
    found = history.figures(None, version)
    # A run that was resumed, and then killed, still has the summary of its earlier end.
    is_killed = any(found[key] > summary.get(key, 0) for key in ("episodes", "ticks"))
    if not (summary or is_killed):  # such as an exported head
        return {}
    plan = Plan.of_training(history.config, history.sets.__getitem__, current)
    progress = Progress(plan).current()
    reason: str | None
    if is_killed:
        outcome = "killed"
        reason = _KILLED
        found = history.figures(None, current if is_after_training(progress["phase"]) else None)
    else:
        outcome = summary["status"]
        reason = summary.get("reason")
        found = found | {
            key: value for key, value in summary.items() if key.endswith(_OF_A_SUMMARY)
        }
    return found | ending(run, outcome, reason, progress)


def ending(run: RunFolder, outcome: str, reason: str | None, progress: Message) -> Message:
    """Of a training run. `resume` is the command that goes on from there."""
    ended = {"outcome": outcome, "progress": at_the_end(progress, outcome)}
    if outcome == "done":
        return ended | {"reason": None}
    resume = f"smoothrl train --resume {run.quoted}"
    usual = None if outcome == "relearned" else f"training was {outcome}"
    return ended | {"reason": reason or usual, "resume": resume}
