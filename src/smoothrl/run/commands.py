"""What people and monitors have told the robot. Any thread gives commands, and the loop obeys."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from smoothrl.config.schema import Config
from smoothrl.core.errors import Halt, Quit, RequestError, SafetyStop, SmoothRLError
from smoothrl.core.waiting import Condition
from smoothrl.records import events
from smoothrl.records.assignment import Assignment
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.events import Emit
from smoothrl.records.mark import Verdict, end_as
from smoothrl.records.signals import WATCH_SEC, Ack, LateVerdict, RunCommand
from smoothrl.run.marking import check_changeable
from smoothrl.storage import latch

Activity = Literal[
    "starting",
    "resetting",
    "running",
    "judging",
    "waiting",
    "between",
    "resting",
    "idle",
    "homing",
]


_SECOND_PRESS_SEC = 1.0  # within which a verdict is for the same episode, if nobody starts the next


@dataclass
class _LastEpisode:
    """The episode that a verdict is for, until the next one starts."""

    recordings: str
    index: int
    is_trial: bool
    is_recorded: bool = False
    held: Verdict | None = None  # until it is


class CommandState:
    """Where nobody is watching (`can_wait` is false), a fault or an emergency stop ends the run."""

    def __init__(
        self,
        config: Config,
        emit: Emit,
        can_wait: bool,
        folder: Path | None = None,
        assignments: deque[Assignment] | None = None,
    ) -> None:
        self.config = config  # with the changes made while running
        self.heard_at = time.monotonic()  # when the launcher last spoke
        self.input_is_pressed = False
        self.watched_until = 0.0  # a dashboard wants pictures until then
        self.keys: deque[str] = deque(maxlen=64)  # typed for a teleoperator, which takes them
        self.assignments = deque() if assignments is None else assignments  # of a fleet's agent
        self.hung: Callable[[], str | None] = lambda: None  # where it has no watchdog of its own
        self.folder = folder  # whose latch the robot obeys
        self.clears_latch = True  # a worker does not: its reset comes late, maybe after a new stop
        self._resets = 0  # of the latch, so that a poll can tell that what it read is out of date
        self._emit = emit
        self._can_wait = can_wait
        self._changed = Condition()
        self._activity: Activity = "starting"
        # Why the robot must rest, the gravest first.
        self._estop: str | None = None
        self._fault: str | None = None
        self._pause: str | None = None
        self._halt = False  # not yet obeyed. Resuming does not take it back.
        self._end: BaseException | None = None
        self._verdict: Verdict | None = None
        self._last: _LastEpisode | None = None
        self._second_press_until = 0.0
        self._is_ready = False
        self._published: events.StateChanged | None = None
        self._rested_sec = 0.0
        self._resting_since: float | None = None

    def acknowledge(self, command: RunCommand) -> Ack:
        """Give it, and say why if it is refused."""
        try:
            self.give(command)
        except SmoothRLError as error:
            return Ack(command.id or 0, str(error))
        return Ack(command.id or 0, None)

    def give(self, command: RunCommand) -> None:
        """From the launcher. Raises RequestError if it makes no sense just now."""
        self.heard_at = time.monotonic()
        with self._changed:
            match command.name:
                case "estop":
                    self.estop(command.reason)
                case "reset":
                    self._reset()
                case "fault":
                    self.fault(command.reason, alert=False)
                case "pause":
                    self.pause(command.reason, command.now)
                case "resume":
                    self._refuse_if_latched()
                    self._fault = None
                    self._pause = None
                case "stop":
                    danger = self._estop or self._fault
                    self.end(SafetyStop(danger) if danger else Quit())
                case "ready":
                    self._ready()
                case "verdict" if command.verdict:
                    self._judge(command.verdict)
                case "watch":
                    self.watched_until = time.monotonic() + WATCH_SEC
                case "key":
                    self.keys.append(command.key)
                case "assignments":
                    self.assignments.extend(command.assignments)
                case "settings" if command.config:
                    self.config = command.config
            self._publish()

    def estop(self, reason: str) -> None:
        with self._changed:
            if self._estop is None:
                self._estop = f"emergency stop: {reason}"
                self._halt = True
                self._emit(events.Alert(self._estop))
                self._publish()

    def poll_latch(self) -> None:
        """`smoothrl estop` latches the folder, which works even if the launcher does not."""
        if self.folder is None:
            return
        resets = self._resets
        if reason := latch.reason(self.folder):  # a slow disk holds no lock
            with self._changed:
                if resets == self._resets:  # otherwise the next poll decides
                    self.estop(reason)

    def fault(self, reason: str, alert: bool = True) -> None:
        """Stop at once, until a person resumes."""
        with self._changed:
            is_new = reason != self._fault
            self._fault = reason
            self._halt = True
            if alert and is_new and self._can_wait:
                self._emit(events.Alert(reason))
            self._publish()

    def pause(self, reason: str, now: bool) -> None:
        with self._changed:
            self._pause = reason
            if now:
                self._halt = True
            self._publish()

    def end(self, cause: BaseException) -> None:
        with self._changed:
            if self._end is None:
                self._end = cause
            self._changed.notify_all()

    @property
    def urgent(self) -> bool:
        """Whether the robot must break off whatever it is doing."""
        return bool(self._end or self._halt)

    @property
    def must_rest(self) -> bool:
        return bool(self._estop or self._fault or self._pause)

    @property
    def standing(self) -> RunCommand | None:
        """The command that a robot which joins now must obey too."""
        if self._estop:
            return RunCommand("estop", reason=self._estop.removeprefix("emergency stop: "))
        if self._fault:
            return RunCommand("fault", reason=self._fault)
        return RunCommand("pause", reason=self._pause) if self._pause else None

    def working_sec(self) -> float:
        """A clock that stands still while the robot must rest."""
        with self._changed:
            return (self._resting_since or time.monotonic()) - self._rested_sec

    def check(self) -> None:
        """Raises for as long as the command stands, in case a driver has swallowed it once."""
        if self._end:
            raise self._end
        if self._halt:
            danger = self._estop or self._fault
            if danger and not self._can_wait:
                raise SafetyStop(danger)
            raise Halt

    def halted(self) -> None:
        """The robot has come to rest."""
        with self._changed:
            self._halt = False
            self._is_ready = False

    def enter(self, activity: Activity) -> None:
        with self._changed:
            self._activity = activity
            if activity != "waiting":
                self._is_ready = False
            if activity not in ("running", "judging"):
                self._verdict = None
            self._publish()

    def apply_verdict(self, episode: Episode) -> bool:
        """End the episode as the operator has said, if they have."""
        verdict = self._verdict
        if verdict is None:
            return False
        end_as(episode, verdict)
        return True

    def conclude(self, episode: Episode, recordings: str | None) -> None:
        """From now on a verdict changes this episode's, if its set of `recordings` is given."""
        with self._changed:
            if self.apply_verdict(episode):
                self._second_press_until = time.monotonic() + _SECOND_PRESS_SEC
            self._verdict = None
            if recordings and episode.frames:
                is_trial = episode.ending in TRIAL_ENDINGS
                self._last = _LastEpisode(recordings, episode.index, is_trial)
            self.enter("between")

    def recorded(self) -> None:
        """The episode that was last concluded is on the disk."""
        with self._changed:
            if self._last:
                self._last.is_recorded = True
                self._pass_on_verdict(self._last)

    def take_ready(self) -> bool:
        """Whether the operator has just said that the scene is reset."""
        with self._changed:
            was_ready = self._is_ready
            self._is_ready = False
            return was_ready

    def wait(self, seconds: float = 0.1) -> None:
        """At rest, for the next command. Raises what ends the run."""
        with self._changed:
            if not (self._end or self._halt):
                self._changed.wait(seconds)
            try:
                self.check()
            except Halt:
                self.halted()

    def _judge(self, verdict: Verdict) -> None:
        is_second_press = (
            self._activity == "running" and time.monotonic() < self._second_press_until
        )
        if self._activity in ("running", "judging") and not is_second_press:
            self._verdict = verdict
            return
        if self._last is None:
            raise RequestError(
                "no episode is running or waiting for a verdict; to change an earlier one's, give "
                "its number with --episode",
                409,
            )
        check_changeable(self._last.recordings, self._last.is_trial, verdict)
        self._last.held = verdict
        self._pass_on_verdict(self._last)

    def _pass_on_verdict(self, last: _LastEpisode) -> None:
        if last.is_recorded and last.held:
            self._emit(LateVerdict(last.recordings, last.index, last.held))
            last.held = None

    def _ready(self) -> None:
        self._refuse_if_latched()
        if self.must_rest:
            raise RequestError("the robot is paused; resume it first", 409)
        if self._activity == "homing":
            raise RequestError("the robot is going home; reset the scene once it is there", 409)
        if self._activity != "waiting":
            raise RequestError("the robot is not waiting for its scene to be reset", 409)
        self._is_ready = True
        self._second_press_until = 0.0

    def _reset(self) -> None:
        if self.input_is_pressed:
            raise RequestError("safety.estop_input is still pressed; release it first", 409)
        if self.folder and self.clears_latch:
            latch.clear(self.folder)
        self._resets += 1
        if self._estop:
            self._estop = None
            self._pause = "the emergency stop was reset; resume to go on"

    def _refuse_if_latched(self) -> None:
        if self._estop:
            raise RequestError(f"latched by an {self._estop}; reset that first", 409)

    def _publish(self) -> None:
        self._changed.notify_all()
        now = time.monotonic()
        if self._resting_since is not None:
            self._rested_sec += now - self._resting_since
        self._resting_since = now if self.must_rest else None
        status = events.StateChanged(self._state(), self._estop or self._fault or self._pause)
        if status != self._published:
            self._published = status
            self._emit(status)

    def _state(self) -> str:
        """As `smoothrl status` names it."""
        activity = self._activity
        if self._estop:
            return "estopped"
        if self._fault:
            return "halted"
        if self._pause and activity != "judging":
            return "paused" if activity in ("resting", "waiting", "idle") else "pausing"
        if activity in ("resetting", "between"):
            return "running"
        if activity == "resting":  # it is about to go on, or its base is being restarted
            return "starting"
        return activity
