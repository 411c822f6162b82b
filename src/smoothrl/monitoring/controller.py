"""What is known of a live run, and the one way to give it commands."""

import concurrent.futures
import contextlib
import itertools
import shlex
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from smoothrl.config.schema import Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import RequestError, SmoothRLError, outcome_of
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import redact
from smoothrl.monitoring import changes
from smoothrl.monitoring.analysis.detector import detector_figures
from smoothrl.monitoring.analysis.diagnosis import diagnose
from smoothrl.monitoring.analysis.history import History, Standing
from smoothrl.monitoring.analysis.run_stats import RunStats
from smoothrl.monitoring.analysis.summary import RECENT
from smoothrl.monitoring.cameras import Cameras
from smoothrl.monitoring.detecting import Proposal, proposal_of
from smoothrl.monitoring.metrics import metrics
from smoothrl.monitoring.operator.actions import actions_of
from smoothrl.monitoring.operator.attendance import Attendance
from smoothrl.monitoring.operator.screen import Screen, screen_of
from smoothrl.monitoring.progress import Progress, at_the_end
from smoothrl.monitoring.report.restating import restate
from smoothrl.monitoring.snapshot import (
    ending,
    fleet_state,
    live_figures,
    newest_verdict,
    without_false_final,
)
from smoothrl.monitoring.verdicts import LastVerdict
from smoothrl.records import events, signals
from smoothrl.records.assignment import blind_version
from smoothrl.records.episode_summary import COUNTS
from smoothrl.records.events import Emit
from smoothrl.records.mark import Verdict
from smoothrl.records.signals import RunCommand
from smoothrl.run.marking import change_verdict
from smoothrl.storage import latch
from smoothrl.storage.files import append_line, stamp
from smoothrl.storage.marks import new_mark
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import CHANGE
from smoothrl.transport.prometheus import Metric

_CONFIRM_SEC = 5.0  # after which the operator is told not to rely on a command
_MOST_ALERTS = 20  # in the status; the log has them all
_ENDED = "the run has ended"
# What the operator can do next: with a key, and with a command.
_NEXT = {
    "waiting": ("reset the scene, then", "press Enter", "ready"),
    "judging": ("how did that episode end?", "press s, f or d", "mark success|failure|discard"),
    "paused": ("paused; to go on, step back and", "press r", "resume"),
    "halted": ("the robot is at rest; to go on, step back and", "press r", "resume"),
    "estopped": ("latched; once it is safe,", "press X", "estop --reset"),
}


class RunController(events.Logger):
    """The control API and the keys use it from their own threads."""

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        learns: bool,
        emit: Emit = lambda _: None,
        lock: int | None = None,
        progress: Progress | None = None,
        recordings: str | None = None,
    ) -> None:
        """`recordings` is the set of a run that does not train. An agent has none that it keeps."""
        self._progress = progress
        self._recordings = recordings
        self._ending: Message = {}
        self._figures: Message = {}
        self.cameras = Cameras(self._send_if_connected)
        self.config = config
        self.run = run
        self.lock = lock
        self.url: str | None = None
        self.stopped_at: float | None = None  # when the run was told to end
        self.is_accepted = False
        self.has_keys = False
        self.has_panel = False  # the terminal shows the operator's screen, and needs no prompts
        self.actions = actions_of(config.control.operator, config.intervention)
        self.attendance = Attendance()
        self._has_told_of_screen = False
        self._is_closed = False
        self.latches = True
        self.robots: Callable[[], list[Message]] | None = None  # of a fleet
        self._learns = learns
        self._emit = emit
        self._guard = threading.RLock()
        self._changing = threading.Lock()
        self._sending = threading.RLock()
        self._send: Callable[[RunCommand], None] | None = None
        self._unsent: list[RunCommand] = []
        self._ids = itertools.count()
        self._pending: dict[int, concurrent.futures.Future[str | None]] = {}
        self._state: Message = {"state": "starting", "reason": None}
        self._last: Message = {"phase": None, "episode": None, "version": None}
        self._head: int | None = None  # of the episode that started last, unless that is blind
        self._undone_promotions: int | None = None  # that have been told, or came before this run
        self._proposal: Proposal | None = None
        self._roles: dict[str, str] = {}
        self._counts = Counter(dict.fromkeys(("episodes", "stale_episodes", *COUNTS), 0))
        self._outcomes: deque[bool] = deque(maxlen=RECENT)
        self._alerts: deque[Message] = deque(maxlen=_MOST_ALERTS)
        self._heard_at: float | None = None
        self._stats = RunStats()

    @cached_property
    def _registry(self) -> Registry:
        return self.run.registry()

    @cached_property
    def history(self) -> History:
        return History(self.run, self.config)

    @property
    def state(self) -> str:
        return str(self._state["state"])

    def connect(self, send: Callable[[RunCommand], None]) -> None:
        with self._sending:
            self._send = send
            while self._unsent:
                send(self._unsent.pop(0))

    def close(self) -> None:
        """The robots have stopped. A training run has yet to write its summary."""
        with self._guard:
            self._state = {**self._state, "state": "finishing"}
            self._is_closed = True
            for answer in self._pending.values():
                if not answer.done():
                    answer.set_result(_ENDED)

    def conclude(self, failure: BaseException | None) -> None:
        """Say how the run has ended, to those who still ask."""
        assert self._progress
        outcome = outcome_of(failure)
        progress = self._progress.current()
        reason = redact(str(failure or "")) or None
        summary = self.run.result() if self._learns and not failure else {}
        if summary:
            outcome = summary["status"]
            reason = summary["reason"]
            self._ending = {"diagnosis": summary["diagnosis"]}
        if self._learns and self.is_accepted:
            self._ending |= ending(self.run, outcome, reason, progress)
        else:
            ended = at_the_end(progress, outcome)
            self._ending = {"outcome": outcome, "reason": reason, "progress": ended}
        self._state = {**self._state, "state": "ended"}

    def send(self, command: RunCommand) -> None:
        """Without waiting for the robot's answer."""
        with self._sending:
            if self._send:
                self._send(command)
            else:
                self._unsent.append(command)

    def _send_if_connected(self, command: RunCommand) -> None:
        if self._send and not self._is_closed:
            self.send(command)

    def end(self) -> None:
        """Stop the run, without waiting."""
        self.stopped_at = self.stopped_at or time.monotonic()
        self.send(RunCommand("stop"))

    def command(self, by: str, command: RunCommand) -> None:
        """Returns once the robot has taken the command. Raises RequestError if it will not."""
        if command.robot and not self.robots:
            raise RequestError("this run has one robot, and no fleet; leave out the robot's name")
        number = next(self._ids)
        name = command.name
        with self._guard:
            self._pending[number] = concurrent.futures.Future()
            answer = self._pending[number]
            if self._is_closed:
                answer.set_result(_ENDED)
        try:
            if not self._is_closed:
                self.send(replace(command, id=number))
            self._emit(events.CommandGiven(f"{command.verdict or name}, by {by}"))
            if name == "stop":
                self.stopped_at = self.stopped_at or time.monotonic()
            if name == "estop":  # it stays latched even if the robot never answers
                self._latch(command.reason)
            refusal = answer.result(_CONFIRM_SEC)
        except concurrent.futures.TimeoutError:
            raise RequestError(self._unconfirmed(command), 504) from None
        finally:
            with self._guard:
                del self._pending[number]
        if refusal and not (refusal == _ENDED and name in ("stop", "estop")):
            raise RequestError(refusal, 409)

    def _unconfirmed(self, command: RunCommand) -> str:
        """A fleet's robot gets a pause or a stop again when it is back, and nothing else."""
        text = f"{command.robot or 'the robot'} has not confirmed within {_CONFIRM_SEC:g} s"
        if self.robots and command.name not in ("pause", "estop"):
            return f"{text}; the command may be lost, so look at its state before you repeat it"
        return f"{text}; the command stands, but use the physical stop if it must not move"

    def mark(self, by: str, name: str, episode: int, verdict: Verdict) -> str:
        """Change the verdict of an episode of the set `name`. Returns what became of it."""
        if name != "train" and not self._is_last_trial(name, episode):
            raise RequestError("a trial's verdict can be changed only until the next starts", 409)
        self._emit(events.CommandGiven(f"{verdict} for episode {episode} of {name}, by {by}"))
        text = change_verdict(self.run.recordings(name), new_mark(episode, verdict, by), self._emit)
        if self.state == "ended" or not self._learns:  # otherwise the summary is yet to be written
            restate(self.run)
        return text

    def _is_last_trial(self, name: str, episode: int) -> bool:
        status = self.status()
        lasts = [each["last_verdict"] for each in status.get("robots", [status])]
        open_to_change = [last for last in lasts if last and last["can_change"]]
        return any((last["set"], last["episode"]) == (name, episode) for last in open_to_change)

    def change(self, by: str, wanted: Settings) -> Message:
        """Change settings from the next episode on. Returns each with its old and new value."""
        if self._is_closed:
            raise RequestError(_ENDED, 409)
        if not self.is_accepted:
            raise RequestError("the run is still starting; try again once it has", 409)
        with self._changing:
            config, changed = changes.apply(self.config, wanted, self._learns)
            if changed:
                record = {"time": stamp(), "by": by, **self._last, "changed": changed}
                append_line(self.run.changes_file, CHANGE, record)
                if self._learns:
                    self.run.write_config(config)
                self.config = config
                self.send(RunCommand("settings", config=config))
                self._emit(events.Notice(f"changed by {by}: {changes.listed(changed)}"))
        return {"changed": changed}

    def status(self, reads_folder: bool = True) -> Message:
        """The figures are those of the folder, as summary.json will have them."""
        status = self.own_status()
        if self.robots:
            status["robots"] = [robot | {"last_verdict": None} for robot in self.robots()]
        status |= {"last_verdict": None, "detector": None}
        if reads_folder and (self._learns or self._recordings):
            history = self.history
            with history.guard:
                history.refresh()
                self._figures = live_figures(history, status)
                status["last_verdict"] = self._last_verdict(status)
                status["detector"] = detector_figures(self.run, history.sets.get("train", []))
                for robot in status.get("robots", ()):
                    robot["last_verdict"] = newest_verdict(history, status, robot)
        status |= self._figures | self._ending
        if self.robots:
            status["state"] = fleet_state(status["state"], status["robots"])
        return without_false_final(status)

    def _last_verdict(self, status: Message) -> LastVerdict | None:
        """The keys change only what the robot has run since it started, not yesterday's."""
        last = newest_verdict(self.history, status)
        if last and self._last["episode"] is None:
            last["can_change"] = False
        return last

    def screen(self) -> Screen:
        return screen_of(self.status(), self.attendance)

    def standing(self, phase: str) -> Standing:
        """Of the set that this phase fills."""
        history = self.history
        with history.guard:
            history.refresh()
            if self._recordings:
                return history.standing(self._recordings)
            return history.standing(phase if phase in history.sets else history.newest or phase)

    def own_status(self) -> Message:
        """What this process knows by itself."""
        diagnosis = diagnose(self._stats.figures(), self.config)
        with self._guard:
            registry = self._registry
            outcomes = self._outcomes
            heard_at = self._heard_at
            with contextlib.suppress(SmoothRLError):
                registry.refresh()
            return {
                **self._state,
                "folder": str(self.run.path),
                "dashboard": self.url,
                "set": self._recordings,
                "progress": self._progress.current() if self._progress else None,
                **self._last,
                "head": self._head,
                "proposal": self._proposal,
                **self._counts,
                "recent_success": sum(outcomes) / len(outcomes) if outcomes else None,
                "heartbeat_age_sec": round(time.monotonic() - heard_at, 2) if heard_at else None,
                "roles": dict(self._roles),
                "versions": registry.slots(),
                "alerts": list(self._alerts),
                "diagnosis": diagnosis,
            }

    def metrics(self) -> list[Metric]:
        return metrics(self._counts, self._stats.figures())

    def release(self, by: str, action: str, version: int | None, note: str) -> Message:
        """Promote or pin a version, roll back, or unpin. Robots follow at their next episode."""
        registry = self.run.registry()
        act = getattr(registry, action)
        if version is None:
            act(by, note)
        else:
            act(version, by, note)
        self._emit(events.Notice(f"version {registry.current} is current, by {by}"))
        return registry.slots()

    def log(self, event: events.Event) -> None:
        self._stats.log(event)
        self.cameras.log(event)
        self.attendance.log(event)
        match event:
            case events.StateChanged():
                self._enter(event)
            case signals.AgentStateChanged(name, "waiting" | "judging" | "halted" as state):
                what, _, command = _NEXT[state]
                how = f"smoothrl {command} {self.run.quoted} --robot {shlex.quote(name)}"
                self._emit(events.Prompt(f"{name}: {what} run '{how}'"))
            case signals.Accepted() | signals.RobotReady():
                self.is_accepted = True
                self._tell_of_undone_promotions()
                if self.url:
                    keys = "; the space bar is an emergency stop" if self.has_keys else ""
                    self._emit(events.Notice(f"dashboard and control API: {self.url}{keys}"))
                self._tell_of_screen()
            case _:
                with self._guard:
                    self._count(event)
                if isinstance(event, events.LearnerUpdated | events.EpisodeEnded):
                    self._tell_of_undone_promotions()

    def _tell_of_screen(self) -> None:
        if self.url and self.config.control.operator and not self._has_told_of_screen:
            self._has_told_of_screen = True
            self._emit(events.Prompt(f"operator's screen: {_for_a_tablet(self.url)}"))

    def _tell_of_undone_promotions(self) -> None:
        if not self._learns:
            return
        undone = []
        with self._guard, contextlib.suppress(SmoothRLError):
            self._registry.refresh()
            if self._undone_promotions is not None:
                undone = self._registry.undone_promotions[self._undone_promotions :]
            self._undone_promotions = len(self._registry.undone_promotions)
        for promoted, released in undone:
            name = f"version {promoted}" if promoted else "the base"
            keep = f"smoothrl pin {self.run.quoted} {promoted or 'base'}"
            text = f"version {released} has replaced {name}, which was promoted"
            self._emit(events.Alert(f"{text}; to keep that one, run '{keep}'"))

    def _count(self, event: events.Event) -> None:
        match event:
            case signals.Heartbeat():
                self._heard_at = time.monotonic()
            case signals.Ack(number, refusal) if number in self._pending:
                self._pending[number].set_result(refusal)
            case signals.EpisodeStarted(recordings, _, version):
                self._head = None if blind_version(recordings) else version
            case signals.RoleChanged(role, state):
                self._roles[role] = state
            case events.LearnerUpdated():
                self._counts["stale_episodes"] = event.stale_episodes
            case events.Alert(text):
                self._alerts.append({"time": round(time.time(), 3), "text": text})
            case events.EpisodeScored(_, score):
                self._outcomes.extend(score.sole_verdict)
            case signals.VerdictProposed(detection):
                self._proposal = proposal_of(detection)
            case events.EpisodeEnded(phase, ended):
                self._proposal = None
                self._last = {"phase": phase, "episode": ended.index, "version": ended.version}
                if phase == "final" and not self.config.environment.sim:
                    self._last["version"] = None  # which would tell the pair's other side
                self._counts.update({name: getattr(ended, name) for name in COUNTS})
                if ended.is_trial:
                    self._counts["episodes"] += 1
                    if ended.is_judged:
                        self._outcomes.append(ended.success)

    def _enter(self, event: events.StateChanged) -> None:
        if self._is_closed:
            return
        before = self._state["state"]
        self._state = {"state": event.state, "reason": event.reason}
        if event.state == "estopped":
            self._latch((event.reason or "").removeprefix("emergency stop: "))
        if event.state == "waiting":  # which on hardware comes before the run is accepted
            self._tell_of_screen()
        if self.has_panel:
            return
        if event.state == "homing":
            self._emit(events.Prompt("going home; keep clear of the robot"))
        if event.state in _NEXT and event.state != before:
            what, key, command = _NEXT[event.state]
            ways = []
            if self.has_keys:
                ways.append(key)
            if self.url:
                ways.append(f"run 'smoothrl {command} {self.run.quoted}'")
            if ways:
                self._emit(events.Prompt(f"{what} {' or '.join(ways)}"))

    def _latch(self, reason: str) -> None:
        try:
            if self.latches:
                latch.engage(self.run.path, reason)
        except SmoothRLError as error:
            self._emit(events.Warning(f"the emergency stop will not outlast this run: {error}"))


def _for_a_tablet(url: str) -> str:
    """Another machine can do nothing with the address that stands for every interface."""
    for everywhere in ("//0.0.0.0:", "//[::]:"):
        url = url.replace(everywhere, f"//{socket.gethostname()}:")
    return f"{url}/operator"
