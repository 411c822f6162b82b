"""Progress on standard error: one live line on a terminal, and plain lines anywhere else."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from smoothrl.core.errors import SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import Standing
from smoothrl.monitoring.analysis.summary import RECENT
from smoothrl.monitoring.operator.actions import Action
from smoothrl.monitoring.operator.panel import panel
from smoothrl.monitoring.operator.screen import Screen
from smoothrl.monitoring.progress import Progress
from smoothrl.records import events
from smoothrl.records.episode_summary import EpisodeSummary

_LINE_EVERY_SEC = 10.0  # often enough to show life, and rarely enough for a log file
_REDRAW_SEC = 0.1  # of the live line, which nobody reads faster


class Terminal(events.Logger):
    """`progress` must get each event first.

    `standing` gives a phase's figures as the run's folder has them, and so as the dashboard does.
    An agent has no such folder, and counts its own episodes.
    """

    def __init__(
        self, progress: Progress, shown: bool, standing: Callable[[str], Standing] | None = None
    ) -> None:
        self._progress = progress
        self._standing = standing
        self._console = Console(stderr=True, highlight=False)
        self._shown = shown
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._phase = ""
        self._unprinted: Message | None = None  # the position after the phase's last episode
        self._own: deque[EpisodeSummary] = deque(maxlen=RECENT)
        self._missed = 0
        self._starved = 0
        self._shown_at = time.monotonic()
        self._is_attended = False

    def __enter__(self) -> "Terminal":
        if self._shown and self._console.is_terminal:
            self._live.update(Text("starting the robot and the base", "dim"))
            self._live.start(refresh=True)
        return self

    @contextlib.contextmanager
    def attending(self, screen: Callable[[], Screen], actions: list[Action]) -> Iterator[bool]:
        """Show the operator's screen in place of the live line. Yields whether there is room."""
        if not self._live.is_started:
            yield False
            return
        over = threading.Event()
        thread = threading.Thread(target=self._attend, args=(screen, actions, over), daemon=True)
        self._is_attended = True
        thread.start()
        try:
            yield True
        finally:
            over.set()
            thread.join()
            self._live.update(Text(), refresh=True)

    def _attend(
        self, screen: Callable[[], Screen], actions: list[Action], over: threading.Event
    ) -> None:
        shown = None
        while not over.wait(_REDRAW_SEC):
            with contextlib.suppress(SmoothRLError, OSError):  # the run itself tells of its folder
                now = screen()
                if self._phase:
                    now = replace(now, progress=self._line(self._progress.current()))
                if (now, self._console.width) != shown:
                    shown = now, self._console.width
                    self._live.update(panel(now, actions, self._console), refresh=True)

    def close(self) -> None:
        self._live.stop()
        self._end_phase()

    def log(self, event: events.Event) -> None:
        match event:
            case events.Warning(text):
                self._console.print(Text(f"warning: {text}", "yellow"), soft_wrap=True)
            case events.Alert(text):
                self._console.print(Text(f"alert: {text}", "bold red"), soft_wrap=True)
            case events.Prompt(text):
                self._console.print(Text(text), soft_wrap=True)
            case events.Notice(text) if self._shown:
                self._console.print(Text(text), soft_wrap=True)
            case events.EpisodeEnded(phase, summary) if self._shown:
                if summary.is_trial or summary.ending == "shadow":
                    self._add(phase, summary)

    def _add(self, phase: str, summary: EpisodeSummary) -> None:
        if phase != self._phase:
            self._end_phase()
            self._phase = phase
            self._own.clear()
        self._own.append(summary)
        self._missed += summary.missed_ticks
        self._starved += summary.starved_ticks
        position = self._progress.position(phase, False)
        current = self._progress.current()
        self._unprinted = position
        if position["done"] == position["total"]:
            self._end_phase()
        every_sec = _REDRAW_SEC if self._live.is_started else _LINE_EVERY_SEC
        if self._is_attended:
            return
        if self._unprinted and time.monotonic() - self._shown_at >= every_sec:
            self._shown_at = time.monotonic()
            self._show(current)

    def _show(self, position: Message) -> None:
        line = self._line(position)
        if not self._live.is_started:
            self._console.print(Text(line), soft_wrap=True)
            return
        row = Table.grid(padding=(0, 1))
        width = min(24, self._console.width - len(line) - 2)
        bar = ProgressBar(position["total"], position["done"], width)
        if width > 4:
            row.add_row(Text(line), bar)
        else:
            row.add_row(Text(line))
        self._live.update(row, refresh=True)

    def _end_phase(self) -> None:
        if self._unprinted:
            self._console.print(Text(self._line(self._unprinted)), soft_wrap=True)
        self._unprinted = None

    def _line(self, position: Message) -> str:
        standing = self._standing(self._phase) if self._standing else self._own_standing()
        recent = "recent " if self._phase == "train" or not self._standing else ""
        figures = []
        if standing.success is not None:
            figures.append(f"{recent}success {standing.success:.1%}")
        elif standing.mean_return:
            figures.append(f"{recent}return {standing.mean_return:.4g}")
        figures.append(f"missed ticks {self._missed}")
        if self._starved:
            figures.append(f"starved {self._starved}")
        return f"{position['text']}: {', '.join(figures)}"

    def _own_standing(self) -> Standing:
        trials = [summary for summary in self._own if summary.has_outcome]
        return Standing.of(trials, by_success=any(trial.is_judged for trial in trials))
