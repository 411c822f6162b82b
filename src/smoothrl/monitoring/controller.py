"""The operator's desk: what is known of a live run, and the one way to give it orders."""

import concurrent.futures
import contextlib
import itertools
import shlex
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import cached_property

from smoothrl.core.config import Config
from smoothrl.core.episode_summary import COUNTS, EpisodeSummary
from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.score import sole_verdict
from smoothrl.core.settings import Settings
from smoothrl.monitoring import changes
from smoothrl.monitoring.diagnosis import diagnose
from smoothrl.monitoring.metrics import metrics
from smoothrl.monitoring.run_stats import RunStats
from smoothrl.storage import latch
from smoothrl.storage.files import append_line, stamp
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.prometheus import Metric

_CONFIRM_SEC = 5.0
_ENDED = "the run has ended"
# What the operator can do next: with a key, and with a command.
_NEXT = {
    "waiting": ("reset the scene, then", "press Enter", "ready"),
    "judging": ("how did that episode end?", "press s, f or d", "mark success|failure|discard"),
    "paused": ("paused; to go on,", "press r", "resume"),
    "halted": ("the robot is at rest; to go on,", "press r", "resume"),
    "estopped": ("latched; once it is safe,", "press X", "estop --reset"),
}


class RunController:
    """The control API and the keys use it from their own threads."""

    def __init__(
        self,
        config: Config,
        run: RunFolder,
        learns: bool,
        emit: Callable[[Message], None] = lambda _: None,
        lock: int | None = None,
    ) -> None:
        self.config, self.run, self.lock = config, run, lock
        self.url: str | None = None
        self.stopped_at: float | None = None  # when the run was told to end
        self.is_accepted = self.has_keys = False
        self.latches = True
        self.robots: Callable[[], list[Message]] | None = None  # of a fleet
        self._learns, self._emit = learns, emit
        self._guard = threading.RLock()
        self._changing, self._sending = threading.Lock(), threading.RLock()
        self._send: Callable[[Message], None] | None = None
        self._unsent: list[Message] = []
        self._ids = itertools.count()
        self._pending: dict[int, concurrent.futures.Future[str | None]] = {}
        self._state: Message = {"state": "starting", "reason": None}
        self._last: Message = {"phase": None, "episode": None, "version": None}
        self._roles: dict[str, str] = {}
        self._counts = Counter(dict.fromkeys(("episodes", "stale_episodes", *COUNTS), 0))
        self._outcomes: deque[bool] = deque(maxlen=20)
        self._alerts: deque[Message] = deque(maxlen=20)
        self._heard_at: float | None = None
        self._stats = RunStats()

    @cached_property
    def _registry(self) -> Registry:
        return self.run.registry()

    def connect(self, send: Callable[[Message], None]) -> None:
        with self._sending:
            self._send = send
            while self._unsent:
                send(self._unsent.pop(0))

    def close(self) -> None:
        with self._guard:
            self._state = {**self._state, "state": "ended"}
            for answer in self._pending.values():
                if not answer.done():
                    answer.set_result(_ENDED)

    def send(self, command: Message) -> None:
        """Without waiting for the robot's answer."""
        with self._sending:
            (self._send or self._unsent.append)(command)

    def end(self) -> None:
        """Stop the run, without waiting."""
        self.stopped_at = self.stopped_at or time.monotonic()
        self.send({"order": "stop"})

    def command(self, by: str, name: str, **details: object) -> Message:
        """The status, once the robot has taken the order. Raises RequestError if it will not."""
        if details.get("robot") and not self.robots:
            raise RequestError("this run has one robot, and no fleet; leave out the robot's name")
        number = next(self._ids)
        with self._guard:
            answer = self._pending[number] = concurrent.futures.Future()
        try:
            self.send({"order": name, "id": number, **details})
            self._emit({"ordered": f"{details.get('verdict', name)}, by {by}"})
            if name == "stop":
                self.stopped_at = self.stopped_at or time.monotonic()
            if name == "estop":  # it stays latched even if the robot never answers
                self._latch(str(details["reason"]))
            refusal = answer.result(_CONFIRM_SEC)
        except concurrent.futures.TimeoutError:
            raise RequestError(
                f"the robot has not confirmed within {_CONFIRM_SEC:g} s; the order stands, but "
                "use the physical stop if it must not move",
                504,
            ) from None
        finally:
            with self._guard:
                del self._pending[number]
        if refusal and not (refusal == _ENDED and name in ("stop", "estop")):
            raise RequestError(refusal, 409)
        return self.status()

    def change(self, by: str, wanted: Settings) -> Message:
        """Change settings from the next episode on. Returns each with its old and new value."""
        if not self.is_accepted:
            raise RequestError("the run is still starting; try again once it has", 409)
        with self._changing:
            config, changed = changes.apply(self.config, wanted, self._learns)
            if changed:
                record = {"time": stamp(), "by": by, **self._last, "changed": changed}
                append_line(self.run.changes_file, {"format": changes.FORMAT, **record})
                if self._learns:
                    self.run.write_config(config)
                self.config = config
                self.send({"order": "settings", "config": config.to_message()})
                self._emit({"notice": f"changed by {by}: {changes.listed(changed)}"})
        return {"changed": changed}

    def status(self) -> Message:
        fleet = {"robots": self.robots()} if self.robots else {}
        diagnosis = diagnose(self._stats.figures(), self.config)
        with self._guard:
            registry, outcomes, heard_at = self._registry, self._outcomes, self._heard_at
            with contextlib.suppress(SmoothRLError):
                registry.refresh()
            return {
                **self._state,
                "folder": str(self.run.path),
                **self._last,
                **self._counts,
                "recent_success": sum(outcomes) / len(outcomes) if outcomes else None,
                "heartbeat_age_sec": heard_at and round(time.monotonic() - heard_at, 2),
                "roles": dict(self._roles),
                "versions": registry.slots(),
                "alerts": list(self._alerts),
                "diagnosis": diagnosis,
                **fleet,
            }

    def metrics(self) -> list[Metric]:
        return metrics(self._counts, self._stats.figures())

    def release(self, by: str, action: str, version: int | None, note: str) -> Message:
        """Promote or pin a version, roll back, or unpin. Robots follow at their next episode."""
        registry = self.run.registry()
        getattr(registry, action)(*[version] * (version is not None), by, note)
        self._emit({"notice": f"version {registry.current} is current, by {by}"})
        return registry.slots()

    def note(self, event: Message) -> None:
        self._stats.note(event)
        if "state" in event:
            self._enter(event)
        elif event.get("robot_state") in ("waiting", "judging", "halted"):
            what, _, command = _NEXT[event["robot_state"]]
            how = f"smoothrl {command} {self._quoted} --robot {shlex.quote(event['robot'])}"
            self._emit({"prompt": f"{event['robot']}: {what} run '{how}'"})
        elif "config" in event:
            self.config = Config.model_validate(event["config"])
        elif "accepted" in event:
            self.is_accepted = True
            if self.url:
                keys = "; the space bar is an emergency stop" * self.has_keys
                self._emit({"notice": f"dashboard and control API: {self.url}{keys}"})
        with self._guard:
            self._outcomes.extend(sole_verdict(event))
            if "heartbeat" in event:
                self._heard_at = time.monotonic()
            elif "ack" in event and (answer := self._pending.get(event["ack"])):
                answer.set_result(event["refusal"])
            elif "learner" in event:
                self._counts["stale_episodes"] = event["learner"]["stale_episodes"]
            elif "role" in event:
                self._roles[event["role"]] = event["is"]
            elif "alert" in event:
                self._alerts.append({"time": round(time.time(), 3), "text": event["alert"]})
            elif "digest" in event:
                summary = EpisodeSummary(**event["digest"])
                self._last = {
                    "phase": event["phase"],
                    "episode": summary.index,
                    "version": summary.version,
                }
                self._counts.update(
                    {name: getattr(summary, name) for name in COUNTS}, episodes=summary.is_trial
                )
                self._outcomes.extend([summary.success] * (summary.is_trial and summary.is_judged))

    def _enter(self, event: Message) -> None:
        before, self._state = self._state["state"], event
        if event["state"] == "estopped":
            self._latch(event["reason"].removeprefix("emergency stop: "))
        if event["state"] in _NEXT and event["state"] != before:
            what, key, command = _NEXT[event["state"]]
            ways = [key] * self.has_keys + [f"run 'smoothrl {command} {self._quoted}'"] * bool(
                self.url
            )
            if ways:
                self._emit({"prompt": f"{what} {' or '.join(ways)}"})

    @property
    def _quoted(self) -> str:
        return shlex.quote(str(self.run.path))

    def _latch(self, reason: str) -> None:
        try:
            if self.latches:
                latch.engage(self.run.path, reason)
        except SmoothRLError as error:
            self._emit({"warning": f"the emergency stop will not outlast this run: {error}"})
