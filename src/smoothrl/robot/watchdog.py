"""Threads beside the loop, for when the loop itself cannot act."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from smoothrl.config.schema import SafetyConfig
from smoothrl.core import imports
from smoothrl.core.errors import SafetyStop, SmoothRLError, describe
from smoothrl.records import events, signals
from smoothrl.robot.context import RobotContext
from smoothrl.robot.driver.driver import Driver, named

STOP_SEC = 4.0  # the most that a safe stop may take

_POLL_SEC = 0.01  # between two looks at the driver, or at the emergency input
_STEP_SEC = 0.1  # a command that is being sent may finish, since half of one is worse
_RETURN_SEC = 0.15  # for a call that was interrupted, before the robot is stopped beside it
_HEARTBEAT_SEC = 0.25  # between two signs of life to the launcher
_INPUT_SEC = 0.5  # an emergency input that is silent for this long counts as pressed
_LATCH_SEC = 0.05  # between two looks for an emergency stop in the run folder


def overdue(call: tuple[str, float] | None, safety: SafetyConfig) -> str | None:
    """Says so if the driver has been in this call for too long."""
    if call is None:
        return None
    name, since = call
    key = "reset_timeout_sec" if name in ("reset", "get_observation") else "watchdog_sec"
    limit_sec = getattr(safety, key)
    if time.monotonic() - since <= limit_sec:
        return None
    return f"{named(name)} hung for {limit_sec:g} s (safety.{key})"


class Watchdog:
    """Breaks off a call to the driver that hangs, or that a command cannot wait for.

    A signal raises in the call if it is in Python or in a system call. If it does not return even
    so, `safe_stop` is called from here.
    """

    def __init__(self, driver: Driver, context: RobotContext) -> None:
        self._driver = driver
        self._commands = context.commands
        self._emit = context.emit
        self._clock = context.clock
        self._safety = context.commands.config.safety
        self._over = threading.Event()
        self._can_signal = threading.current_thread() is threading.main_thread()
        self._broken: tuple[str, float] | None = None  # the last call that was interrupted
        self._force_at: float | None = None
        self._input_at = time.monotonic()  # when the emergency input last answered
        target = self._safety.estop_input
        self._read_input = imports.find(target, "safety.estop_input") if target else None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._over.set)
            if self._commands.folder:
                self._commands.poll_latch()
                threading.Thread(target=self._follow_latch, daemon=True).start()
            if self._read_input:
                self._poll_input()  # before anything moves
                threading.Thread(target=self._follow_input, daemon=True).start()
            if self._clock.is_real_time:
                if self._can_signal:
                    signal.signal(signal.SIGUSR2, self._break_off)
                    stack.callback(signal.signal, signal.SIGUSR2, signal.SIG_IGN)
                threading.Thread(target=self._watch, daemon=True).start()
            yield

    def _break_off(self, _: int, __: FrameType | None) -> None:
        call = self._driver.busy
        if call and call[0] != "safe_stop":
            self._commands.check()

    def _watch(self) -> None:
        beat_at = 0.0
        woke_at = time.monotonic()
        self._commands.heard_at = woke_at
        while not self._over.wait(_POLL_SEC):
            now = time.monotonic()
            if now - woke_at > _HEARTBEAT_SEC:  # it is this process that stood still
                self._commands.heard_at = now
                self._input_at = now
            woke_at = now
            call = self._driver.busy
            hung = self._supervise(call, now) if call else None
            if hung:
                self._emit(signals.Hung(hung))  # the launcher ends this process
                return
            self._listen(now)
            if now - beat_at > _HEARTBEAT_SEC:
                beat_at = now
                self._emit(signals.Heartbeat())

    def _supervise(self, call: tuple[str, float], now: float) -> str | None:
        """Returns the reason once there is nothing more to try."""
        name, since = call
        if name == "safe_stop":  # which nothing interrupts
            return f"{named(name)} hung for {STOP_SEC:g} s" if now - since > STOP_SEC else None
        if hung := overdue(call, self._safety):
            self._commands.end(SafetyStop(hung))
        if call is not self._broken:
            if self._commands.urgent and (name == "reset" or now - since > _STEP_SEC):
                self._broken = call
                self._force_at = now + _RETURN_SEC
                if self._can_signal:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
        elif self._force_at is None:
            return hung
        elif now > self._force_at:
            self._force_at = None
            threading.Thread(target=self._force_stop, daemon=True).start()
        return None

    def _listen(self, now: float) -> None:
        commands = self._commands
        silence_sec = commands.config.monitors.heartbeat_sec
        if now - commands.heard_at > silence_sec:
            commands.heard_at = float("inf")
            silent = f"the run's own process was silent for {silence_sec:g} s"
            commands.fault(f"{silent} (monitors.heartbeat_sec)")
        if self._read_input and now - self._input_at > _INPUT_SEC:
            commands.input_is_pressed = True
            commands.estop("safety.estop_input does not answer")

    def _force_stop(self) -> None:
        try:
            self._driver.force_stop()
        except SmoothRLError as error:
            self._emit(events.Alert(str(error)))

    def _follow_latch(self) -> None:
        while not self._over.wait(_LATCH_SEC):
            self._commands.poll_latch()

    def _follow_input(self) -> None:
        period_sec = min(_POLL_SEC, 0.25 / self._commands.config.timing.control_hz)
        while not self._over.wait(period_sec):
            self._poll_input()

    def _poll_input(self) -> None:
        """An input that fails counts as pressed."""
        assert callable(self._read_input)
        try:
            reason = "safety.estop_input was pressed" if self._read_input() else None
        except Exception as error:
            reason = f"safety.estop_input failed: {describe(error)}"
        self._input_at = time.monotonic()
        self._commands.input_is_pressed = reason is not None
        if reason:
            self._commands.estop(reason)
