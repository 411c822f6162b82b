"""An agent's one connection to the learner. It runs beside the robot's process, never in it."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from smoothrl.config import settings
from smoothrl.core.errors import (
    ChannelClosed,
    DiskFull,
    InputError,
    SmoothRLError,
    Unavailable,
    describe,
)
from smoothrl.core.protocols import Message
from smoothrl.core.waiting import backoff
from smoothrl.fleet import protocol
from smoothrl.fleet.agent.assignments import AssignmentQueue
from smoothrl.fleet.agent.connector import Connector, device_details
from smoothrl.fleet.agent.mirror import RegistryMirror
from smoothrl.fleet.agent.uploader import RedisUploader, Uploader
from smoothrl.fleet.agent_state import RESTING
from smoothrl.fleet.server.receiver import open_stream
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.assignment import Assignment
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand
from smoothrl.records.spec_record import spec_record
from smoothrl.storage.spool import Spool
from smoothrl.transport.calls import Caller

_HEARTBEAT_SEC = 1.0
_QUIET_SEC = 3.0  # without a word from the learner, after which the robot goes on by itself
_POLL_SEC = 0.1
_BY = "the learner"


class FleetClient(events.Logger):
    """Its threads ask, upload episodes, fetch heads, hand out assignments and show the cameras."""

    def __init__(
        self, connector: Connector, run_id: str, name: str, controller: RunController, emit: Emit
    ) -> None:
        self._connector, self._run_id = connector, run_id
        self._controller, self._emit = controller, emit
        config, folder = connector.config, controller.run
        robots, self._is_paced = config.environment.num_envs, config.timing.clock == "virtual"
        self._joining = {"agent_id": folder.id, "name": name, "robots": robots}
        self._joining |= {"is_paced": self._is_paced, "device": device_details(config, folder.path)}
        self._spool, self._mirror = Spool(folder), RegistryMirror(folder)
        self._uploader = Uploader(self._spool)
        if config.fleet.redis_url:
            self._uploader = RedisUploader(self._spool, open_stream(config.fleet, run_id))
        self._queue = AssignmentQueue(folder.path, robots, self._is_paced)
        self._joined: Caller | None = None
        self._caller: Caller | None = None  # once the learner has taken the robot's spec
        self._spec: Message | None = None
        self._state: Message = {"state": "starting", "reason": None}
        self._broadcast: Message = {}
        self._slots: Message | None = None
        self._alerts: deque[str] = deque(maxlen=20)
        self._is_closed, self._has_left = threading.Event(), threading.Event()
        self._pictures: deque[Message] = deque(maxlen=1)
        jobs = ("ask", "deliver", "fetch", "hand", "show")
        self._wakes = {job: threading.Event() for job in jobs}
        self.failure: SmoothRLError | None = None  # why the learner will not have this robot
        self.is_over = self._is_away = False

    def start(self, standing: Message | None = None) -> None:
        """Before the robot does, so that a command that stands is there before its first reset."""
        if reason := self._queue.rest:
            self._controller.send(RunCommand("pause", reason=reason))
        if standing:
            self._controller.send(protocol.read_command(standing))
        jobs = {"deliver": self._deliver, "fetch": self._fetch, "hand": self._hand_out}
        jobs["show"] = self._show
        for work in (self._stay_connected, *(partial(self._repeat, *job) for job in jobs.items())):
            threading.Thread(target=self._guarded, args=(work,), daemon=True).start()

    def log(self, event: events.Event) -> None:
        if isinstance(event, signals.CameraPictures):
            self._pictures.append(event.pictures)
            self._wake("show")
            return
        if isinstance(event, signals.RobotReady):
            self._queue.spooled(self._spool.pending())
            self._spec = spec_record(event.spec)
        elif isinstance(event, events.StateChanged):
            self._state = {"state": event.state, "reason": event.reason}
            if event.state in RESTING:
                self._queue.note_rest("it was at rest when its agent ended; resume to go on")
            elif event.state != "starting":
                self._queue.note_rest(None)
        elif isinstance(event, events.EpisodeEnded):
            self._queue.spooled(self._spool.pending())
        elif isinstance(event, events.Alert):
            self._alerts.append(event.text)
        else:
            return
        self._wake(*self._wakes)

    def leave(self, flush_sec: float) -> int:
        """Deliver what it can in this time, and leave. Returns how many episodes stay behind."""
        until = time.monotonic() + flush_sec
        self._wake("deliver")
        while self._caller and self._spool.pending() and time.monotonic() < until:
            time.sleep(0.02)
        self._is_closed.set()
        self._wake(*self._wakes)
        if caller := self._joined:
            timer = threading.Timer(1, caller.close)
            timer.start()
            with contextlib.suppress(SmoothRLError):
                caller.call("leave")
            timer.cancel()
            caller.close()
        self._has_left.set()
        return len(self._spool.pending())

    def _stay_connected(self) -> None:
        pauses, trouble = backoff(), None
        while not self._is_closed.is_set():
            caller = None
            try:
                caller, welcome = self._connector.connect(self._on_push)
                if welcome["run"] != self._run_id:
                    other = welcome["run"]
                    self._give_up(f"another run, {other}, listens at {self._connector.url} now")
                    return
                self._broadcast, self._joined = {}, caller
                caller.call("join", **self._joining)
                if trouble:
                    self._emit(events.Notice("connected to the learner again"))
                pauses, trouble, self._is_away = backoff(), None, False
                self._keep_asking(caller)
            except SmoothRLError as error:
                self._is_away = True
                if self._is_closed.is_set() or self.is_over:
                    return
                if isinstance(error, InputError) and caller:
                    self._give_up(f"the learner refused this robot: {error}")
                    return
                is_away = isinstance(error, Unavailable | ChannelClosed)
                if trouble != (trouble := "away" if is_away else str(error)):
                    cause = "is unreachable" if is_away else "cannot be used"
                    text = f"the learner {cause}: {error}; episodes wait on this disk meanwhile"
                    self._emit(events.Warning(text))
            finally:
                self._caller = self._joined = None
                if caller:
                    caller.close()
            self._is_closed.wait(next(pauses))

    def _keep_asking(self, caller: Caller) -> None:
        while not self._is_closed.is_set():
            self._wakes["ask"].clear()
            request, spec = self._queue.request(), self._spec
            if not spec or self._state["state"] in RESTING:
                request["wants"] = 0
            report = {**self._state, "spooled": len(self._spool.pending())}
            reply = caller.call("ask", **request, **report, spec=None if self._caller else spec)
            self._caller, self._slots = caller if spec else None, reply["slots"]
            granted = [Assignment(**protocol.ASSIGNMENT.read(a)) for a in reply["assignments"]]
            self._queue.receive(granted, reply["share"])
            self._wake("deliver", "fetch", "hand")
            if reply.get("is_watched"):
                self._controller.send(RunCommand("watch"))
            while self._alerts:
                caller.call("tell", text=self._alerts.popleft())
            self._wakes["ask"].wait(_HEARTBEAT_SEC)
        self._has_left.wait()  # `leave` has the connection now

    def _on_push(self, message: Message) -> None:
        pushed = protocol.PUSH.read(message)
        if "command" in pushed:
            command = protocol.read_command(pushed["command"])
            threading.Thread(target=self._obey, args=(command,), daemon=True).start()
        if "broadcast" not in pushed:
            return
        broadcast, before = protocol.BROADCAST.read(pushed["broadcast"]), self._broadcast
        if broadcast["settings"] != before.get("settings"):
            shared = protocol.shared_settings(broadcast["settings"])
            config = settings.validate(settings.merge(self._connector.config.to_message(), shared))
            self._controller.send(RunCommand("settings", config=config))
        if broadcast["standing"] and broadcast["standing"] != before.get("standing"):
            self._controller.send(protocol.read_command(broadcast["standing"]))
        if broadcast["over"] and not self.is_over:
            self.is_over = True
            self._controller.end()
        self._broadcast = broadcast
        if broadcast != before:
            self._wake("ask")

    def _obey(self, command: RunCommand) -> None:
        refusal = None
        try:
            self._controller.command(_BY, command)
        except SmoothRLError as error:
            refusal = str(error)
        with contextlib.suppress(SmoothRLError):
            if self._joined:
                self._joined.call("confirm", command=command.id, refusal=refusal)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._give_up(f"the link to the learner failed: {describe(error)}", SmoothRLError)

    def _give_up(self, reason: str, kind: type[SmoothRLError] = InputError) -> None:
        self.failure = kind(reason)
        self._controller.end()

    def _repeat(self, name: str, work: Callable[[], bool]) -> None:
        """`work` says whether there is more at once. Each trouble is told once, and waited out."""
        pauses, trouble = backoff(), None
        while not self._is_closed.is_set():
            self._wakes[name].clear()
            try:
                if not work():
                    self._wakes[name].wait(_POLL_SEC)
                pauses, trouble = backoff(), None
            except ChannelClosed:
                self._is_closed.wait(_POLL_SEC)
            except (SmoothRLError, OSError) as error:
                if str(error) != trouble:
                    what = "a head cannot be fetched" if name == "fetch" else "episodes wait here"
                    side = "at the learner, " * (name == "deliver" and isinstance(error, DiskFull))
                    self._emit(events.Alert(f"{what}: {side}{error}"))
                trouble = str(error)
                self._is_closed.wait(next(pauses))

    def _deliver(self) -> bool:
        try:
            pending = self._uploader.deliver(self._caller, self._spec) if self._spec else []
        except FileNotFoundError as error:  # or it would hold up all the others
            pending = [spooled for spooled in self._spool.pending() if not spooled.path.exists()]
            self._emit(events.Alert(f"{error.filename} was deleted before the learner had it"))
        for spooled in pending:
            self._spool.remove(spooled)
            self._queue.delivered(spooled)
            self._wake("ask")
        return bool(pending)

    def _fetch(self) -> bool:
        if not ((caller := self._caller) and (slots := self._slots)):
            return False
        self._mirror.update(caller, slots, self._queue.versions())
        self._wake("hand")
        return not self._mirror.is_at(slots)

    def _show(self) -> bool:
        if self._pictures and (caller := self._joined):
            with contextlib.suppress(SmoothRLError):
                caller.call("show", pictures=self._pictures.pop())
        return False

    def _hand_out(self) -> bool:
        """A simulation on the virtual clock waits for the newest head. A robot does not."""
        if self._spec is None or self.is_over:
            return False
        caller = self._caller
        if self._is_away if caller is None else time.monotonic() - caller.heard_at > _QUIET_SEC:
            self._queue.write_own()
        if self._is_paced and not (self._slots and self._mirror.is_at(self._slots)):
            return False
        if assignments := self._queue.release(self._mirror.has):
            self._controller.send(RunCommand("assignments", assignments=tuple(assignments)))
        return False

    def _wake(self, *jobs: str) -> None:
        for job in jobs:
            self._wakes[job].set()
