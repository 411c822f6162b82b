"""An agent's one connection to the learner. It runs beside the robot's process, never in it."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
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
from smoothrl.fleet.redis_stream import open_stream
from smoothrl.fleet.shared_settings import shared_settings
from smoothrl.monitoring.controller import RunController
from smoothrl.records import events, signals
from smoothrl.records.assignment import blind_version
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand
from smoothrl.records.spec import HeadSpec
from smoothrl.storage.disk_budget import SpoolBudget
from smoothrl.storage.marks import new_mark
from smoothrl.storage.spool import Spool, SpooledMark
from smoothrl.transport.calls import Caller

_HEARTBEAT_SEC = 1.0  # well within the shortest fleet.silence_sec
_QUIET_SEC = 3.0  # without a word from the learner, after which the robot goes on by itself
_POLL_SEC = 0.1  # for work that nothing wakes a thread for
_GOODBYE_SEC = 1.0  # a learner that hangs must not keep the agent from ending
_KEPT_ALERTS = 20  # the newest, while the learner is away


@dataclass
class _Chore:
    """One thread's work, which it repeats whenever it is woken."""

    work: Callable[[], bool]  # which returns whether there is more at once
    trouble: str = "episodes wait here"  # what its failure means to the operator
    wake: threading.Event = field(default_factory=threading.Event)


class FleetClient(events.Logger):
    """Its threads ask, upload episodes, fetch heads, hand out assignments and show the cameras."""

    def __init__(
        self, connector: Connector, run_id: str, name: str, controller: RunController, emit: Emit
    ) -> None:
        config = connector.config
        folder = controller.run
        self._connector = connector
        self._run_id = run_id
        self._controller = controller
        self._emit = emit
        self._join = protocol.Join(
            agent_id=folder.id,
            name=name,
            robots=config.environment.num_envs,
            is_paced=config.timing.clock == "virtual",
            device=device_details(config, folder.path),
        )
        self._spool = Spool(folder)
        self._budget: SpoolBudget | None = None
        if limit_gb := config.logging.max_disk_gb:
            self._budget = SpoolBudget(folder, limit_gb, emit)
        self._sent_marks: set[SpooledMark] = set()
        self._mirror = RegistryMirror(folder)
        self._queue = AssignmentQueue(folder.path, self._join.robots, self._join.is_paced)
        self._uploader = Uploader(self._spool)
        if config.fleet.redis_url:
            self._uploader = RedisUploader(self._spool, open_stream(config.fleet, run_id))

        # What the robot has said.
        self._spec: HeadSpec | None = None
        self._state = events.StateChanged("starting")
        self._version: int | None = None
        self._alerts: deque[str] = deque(maxlen=_KEPT_ALERTS)
        self._pictures: deque[Message] = deque(maxlen=1)

        # The connection, and what the learner has said.
        self._joined: Caller | None = None
        self._admitted: Caller | None = None  # the same, once the learner has the robot's spec
        self._is_away = False
        self._broadcast: protocol.Broadcast | None = None
        self._slots: protocol.Slots | None = None
        self.is_over = False
        self.undelivered = 0  # the episodes that stayed in the spool when it left
        self.failure: SmoothRLError | None = None  # why the learner will not have this robot

        self._must_ask = threading.Event()
        self._is_closed = threading.Event()
        self._has_left = threading.Event()
        self._delivering = _Chore(self._deliver)
        self._fetching = _Chore(self._fetch, "a head cannot be fetched")
        self._handing_out = _Chore(self._hand_out)
        self._showing = _Chore(self._show)
        self._chores = (self._delivering, self._fetching, self._handing_out, self._showing)

    def start(self, standing: protocol.Command | None = None) -> None:
        """Before the robot does, so that a command that stands is there before its first reset."""
        if self._queue.rest:
            self._controller.send(RunCommand("pause", reason=self._queue.rest))
        if standing:
            self._controller.send(standing.for_robot())
        self._start_thread(self._stay_connected)
        for chore in self._chores:
            self._start_thread(partial(self._repeat, chore))

    def log(self, event: events.Event) -> None:
        match event:
            case signals.CameraPictures():
                self._pictures.append(event.pictures)
                self._showing.wake.set()
                return
            case signals.RobotReady():
                self._queue.spooled(self._spool.pending)
                self._spec = event.spec
            case events.StateChanged():
                self._state = event
                if event.state in RESTING:
                    self._queue.note_rest("it was at rest when its agent ended; resume to go on")
                elif event.state != "starting":
                    self._queue.note_rest(None)
            case signals.EpisodeStarted():
                self._version = None if blind_version(event.recordings) else event.version
            case events.EpisodeEnded():
                self._queue.spooled(self._spool.pending)
            case signals.LateVerdict():
                self._spool_mark(event)
            case events.Alert():
                self._alerts.append(event.text)
            case _:
                return
        self._wake_all()

    def _spool_mark(self, late: signals.LateVerdict) -> None:
        """On the disk, so that it outlasts a lost connection as its episode does."""
        marks = self._controller.run.recordings(late.recordings).marks
        try:
            marks.add(new_mark(late.index, late.verdict, "the operator"))
        except SmoothRLError as error:
            self._emit(events.Alert(f"the last episode keeps its verdict: {error}"))
        else:
            self._emit(events.Prompt(f"last episode: {late.verdict}, by the operator"))

    def _unsent_marks(self) -> list[SpooledMark]:
        return [spooled for spooled in self._spool.marks() if spooled not in self._sent_marks]

    def leave(self, flush_sec: float) -> None:
        """Deliver what it can in this time, and leave."""
        until = time.monotonic() + flush_sec
        self._delivering.wake.set()
        while self._admitted and time.monotonic() < until:
            if not (self._spool.pending() or self._unsent_marks()):
                break
            time.sleep(0.02)
        self._is_closed.set()
        self._wake_all()
        if caller := self._joined:
            timer = threading.Timer(_GOODBYE_SEC, caller.close)
            timer.start()
            with contextlib.suppress(SmoothRLError):
                caller.call(protocol.Leave())
            timer.cancel()
            caller.close()
        self._has_left.set()
        self.undelivered = len(self._spool.pending())

    # The connection.

    def _stay_connected(self) -> None:
        pauses = backoff()
        told = None  # the trouble that the operator has been warned of
        while not self._is_closed.is_set():
            caller = None
            try:
                caller, description = self._connector.connect(self._on_push)
                if description.run != self._run_id:
                    text = f"another run, {description.run}, listens at {self._connector.url} now"
                    self._give_up(InputError(text))
                    return
                self._broadcast = None
                self._joined = caller
                caller.call(self._join)
                if told:
                    self._emit(events.Notice("connected to the learner again"))
                pauses = backoff()
                told = None
                self._is_away = False
                self._keep_asking(caller)
            except SmoothRLError as error:
                self._is_away = True
                if self._is_closed.is_set() or self.is_over:
                    return
                if isinstance(error, InputError) and caller:
                    self._give_up(InputError(f"the learner refused this robot: {error}"))
                    return
                told = self._warn_of(error, told)
            finally:
                self._admitted = None
                self._joined = None
                if caller:
                    caller.close()
            self._is_closed.wait(next(pauses))

    def _warn_of(self, error: SmoothRLError, told: str | None) -> str:
        """Unless that trouble has been told. All ways of being unreachable are one trouble."""
        is_away = isinstance(error, Unavailable | ChannelClosed)
        trouble = "away" if is_away else str(error)
        if trouble != told:
            cause = "is unreachable" if is_away else "cannot be used"
            text = f"the learner {cause}: {error}; episodes wait on this disk meanwhile"
            self._emit(events.Warning(text))
        return trouble

    def _keep_asking(self, caller: Caller) -> None:
        while not self._is_closed.is_set():
            self._must_ask.clear()
            self._ask(caller)
            while self._alerts:
                caller.call(protocol.Tell(self._alerts.popleft()))
            self._must_ask.wait(_HEARTBEAT_SEC)
        self._has_left.wait()  # `leave` has the connection now

    def _ask(self, caller: Caller) -> None:
        spec = self._spec
        state = self._state
        can_work = spec is not None and state.state not in RESTING
        request = protocol.Ask(
            held=self._queue.held(),
            wants=self._queue.room() if can_work else 0,
            state=state.state,
            reason=state.reason,
            spooled=len(self._spool.pending()),
            version=self._version,
            scene=self._scene(),
            spec=None if self._admitted else spec,
        )
        grant = caller.call(request)
        self._slots = grant.slots
        if spec:
            self._admitted = caller
        self._queue.receive(grant.assignments, grant.share)
        for chore in (self._delivering, self._fetching, self._handing_out):
            chore.wake.set()
        if grant.is_watched:
            self._controller.send(RunCommand("watch"))

    def _scene(self) -> protocol.Scene:
        attendance = self._controller.attendance
        pair = attendance.pair
        return protocol.Scene(attendance.task, pair.is_second if pair else None)

    # What the learner sends unasked.

    def _on_push(self, message: Message) -> None:
        push = protocol.Push.read(message)
        if push.command:  # this thread must stay free to hear the learner's replies
            threading.Thread(target=self._obey, args=(push.command,), daemon=True).start()
        if push.broadcast and push.broadcast != self._broadcast:
            self._take_changes(push.broadcast)

    def _take_changes(self, broadcast: protocol.Broadcast) -> None:
        before = self._broadcast
        if before is None or broadcast.settings != before.settings:
            own = self._connector.config.to_message()
            config = settings.validate(settings.merge(own, shared_settings(broadcast.settings)))
            self._controller.send(RunCommand("settings", config=config))
        if broadcast.standing and (before is None or broadcast.standing != before.standing):
            self._controller.send(broadcast.standing.for_robot())
        if broadcast.is_over and not self.is_over:
            self.is_over = True
            self._controller.end()
        self._broadcast = broadcast
        self._must_ask.set()

    def _obey(self, command: protocol.Command) -> None:
        refusal = None
        try:
            self._controller.command("the learner", command.for_robot())
        except SmoothRLError as error:
            refusal = str(error)
        caller = self._joined
        if caller and command.id is not None:
            with contextlib.suppress(SmoothRLError):
                caller.call(protocol.Confirm(command.id, refusal))

    # The chores.

    def _deliver(self) -> bool:
        if self._spec is None:
            return False
        if self._budget:
            self._budget.enforce(self._spool.pending())
        try:
            done = self._uploader.deliver(self._admitted, self._spec)
        except DiskFull as error:
            raise DiskFull(f"at the learner, {error}") from None
        except FileNotFoundError as error:  # or it would hold up all the others
            done = [spooled for spooled in self._spool.pending() if not spooled.path.exists()]
            self._emit(events.Alert(f"{error.filename} was deleted before the learner had it"))
        for spooled in done:
            self._spool.remove(spooled)
            self._queue.delivered(spooled)
            self._must_ask.set()
        self._deliver_marks()
        return bool(done)

    def _deliver_marks(self) -> None:
        caller = self._admitted
        if caller is None:
            return
        for spooled in self._unsent_marks():
            caller.call(protocol.Amend(spooled.origin, spooled.mark.verdict, spooled.mark.time))
            self._sent_marks.add(spooled)

    def _fetch(self) -> bool:
        caller = self._admitted
        slots = self._slots
        if caller is None or slots is None:
            return False
        self._mirror.update(caller, slots, self._queue.versions())
        self._handing_out.wake.set()
        return not self._mirror.is_at(slots)

    def _show(self) -> bool:
        caller = self._joined
        if caller and self._pictures:
            with contextlib.suppress(SmoothRLError):
                caller.call(protocol.Show(self._pictures.pop()))
        return False

    def _hand_out(self) -> bool:
        """A simulation on the virtual clock waits for the newest head. A robot does not."""
        if self._spec is None or self.is_over:
            return False
        if self._is_cut_off():
            self._queue.write_own()
        has_newest = self._slots is not None and self._mirror.is_at(self._slots)
        if self._join.is_paced and not has_newest:
            return False
        if assignments := self._queue.release(self._mirror.has):
            self._controller.send(RunCommand("assignments", assignments=tuple(assignments)))
        return False

    def _is_cut_off(self) -> bool:
        if caller := self._admitted:
            return time.monotonic() - caller.heard_at > _QUIET_SEC
        return self._is_away

    # The threads.

    def _start_thread(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._give_up(SmoothRLError(f"the link to the learner failed: {describe(error)}"))

        threading.Thread(target=guarded, daemon=True).start()

    def _repeat(self, chore: _Chore) -> None:
        """Each trouble is told once, and waited out."""
        pauses = backoff()
        told = None
        while not self._is_closed.is_set():
            chore.wake.clear()
            try:
                if not chore.work():
                    chore.wake.wait(_POLL_SEC)
                pauses = backoff()
                told = None
            except ChannelClosed:  # which the connection's own thread tells
                self._is_closed.wait(_POLL_SEC)
            except (SmoothRLError, OSError) as error:
                if str(error) != told:
                    self._emit(events.Alert(f"{chore.trouble}: {error}"))
                told = str(error)
                self._is_closed.wait(next(pauses))

    def _wake_all(self) -> None:
        self._must_ask.set()
        for chore in self._chores:
            chore.wake.set()

    def _give_up(self, failure: SmoothRLError) -> None:
        self.failure = failure
        self._controller.end()
