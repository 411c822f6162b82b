"""Progress on standard error: one live line on a terminal, and plain lines anywhere else."""

import time
from collections import deque
from statistics import fmean

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.summary import RECENT
from smoothrl.monitoring.progress import Progress
from smoothrl.records import events
from smoothrl.records.episode_summary import EpisodeSummary

_LINE_EVERY_SEC = 10.0


class Terminal(events.Logger):
    """`progress` must get each event first."""

    def __init__(self, progress: Progress, shown: bool) -> None:
        self._progress = progress
        self._console = Console(stderr=True, highlight=False)
        self._shown, self._printed = shown, (events.Prompt, *[events.Notice] * shown)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._phase, self._unprinted = "", ""
        self._outcomes: deque[bool] = deque()
        self._returns: deque[float] = deque()
        self._missed = self._starved = 0
        self._shown_at = time.monotonic()

    def __enter__(self) -> "Terminal":
        if self._shown and self._console.is_terminal:
            self._live.update(Text("starting the robot and the base", "dim"))
            self._live.start(refresh=True)
        return self

    def close(self) -> None:
        self._live.stop()
        self._end_phase()

    def log(self, event: events.Event) -> None:
        match event:
            case events.Warning(text):
                self._console.print(Text(f"warning: {text}", "yellow"), soft_wrap=True)
            case events.Alert(text):
                self._console.print(Text(f"alert: {text}", "bold red"), soft_wrap=True)
            case events.Text(text) if isinstance(event, self._printed):
                self._console.print(Text(text), soft_wrap=True)
            case events.EpisodeScored(_, score):
                self._outcomes.extend(score.sole_verdict)
            case events.EpisodeEnded(phase, summary) if self._shown:
                if summary.is_trial or summary.ending == "shadow":
                    self._add(phase, summary)

    def _add(self, phase: str, summary: EpisodeSummary) -> None:
        if phase != self._phase:
            self._end_phase()
            self._phase = phase
            self._outcomes = deque(maxlen=RECENT if phase == "train" else None)
            self._returns = deque(maxlen=self._outcomes.maxlen or 10_000)
        self._returns.append(summary.env_return)
        self._outcomes.extend([summary.success] * summary.is_judged)
        self._missed += summary.missed_ticks
        self._starved += summary.starved_ticks
        position, current = self._progress.position(phase, False), self._progress.current()
        self._unprinted = self._line(position)
        if position["done"] == position["total"]:
            self._end_phase()
        every_sec = 0.1 if self._live.is_started else _LINE_EVERY_SEC
        if self._unprinted and time.monotonic() - self._shown_at >= every_sec:
            self._shown_at = time.monotonic()
            self._show(current)

    def _show(self, position: Message) -> None:
        line = self._line(position)
        if not self._live.is_started:
            self._console.print(Text(line), soft_wrap=True)
            return
        row, width = Table.grid(padding=(0, 1)), min(24, self._console.width - len(line) - 2)
        bar = ProgressBar(position["total"], position["done"], width)
        row.add_row(Text(line), *[bar] * (width > 4))
        self._live.update(row, refresh=True)

    def _end_phase(self) -> None:
        if self._unprinted:
            self._console.print(Text(self._unprinted), soft_wrap=True)
        self._unprinted = ""

    def _line(self, position: Message) -> str:
        recent, figures = "recent " * (self._phase == "train"), []
        if self._outcomes:
            figures.append(f"{recent}success {fmean(self._outcomes):.1%}")
        elif any(self._returns):
            figures.append(f"{recent}return {fmean(self._returns):.4g}")
        figures.append(f"missed ticks {self._missed}")
        figures += [f"starved {self._starved}"] * bool(self._starved)
        return f"{position['text']}: {', '.join(figures)}"
