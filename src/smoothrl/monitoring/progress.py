"""Progress on standard error: one live line on a terminal, and plain lines anywhere else."""

import math
import time
from collections import deque
from dataclasses import dataclass, field, replace

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from smoothrl.core import events
from smoothrl.core.config import TrainConfig
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.signals import Accepted
from smoothrl.storage.run_folder import RunFolder

_WINDOW = 50  # the episodes over which success is shown while training
_LINE_EVERY_SEC = 10.0


@dataclass(frozen=True)
class Plan:
    """How many episodes lie ahead. A total of None is not known."""

    trials: int | None  # in each evaluation
    training: int | None = 0
    warmup: int = 0
    ticks_left: int | None = None  # where training ends by frames
    done: dict[str, int] = field(default_factory=dict)  # by phase, before a resume
    phases: tuple[str, ...] = ("trials",)

    @classmethod
    def of_training(cls, train: TrainConfig, trials: int, run: RunFolder) -> "Plan":
        trained = [summary for summary in run.training.summaries() if not summary.inherited]
        base = run.evaluation(0).summaries()
        frames = train.total_timesteps
        return cls(
            trials=trials,
            training=None if frames else train.warmup_episodes + train.episodes,
            warmup=train.warmup_episodes,
            ticks_left=frames - sum(summary.ticks for summary in trained) if frames else None,
            done={"train": sum(d.is_trial for d in trained), "base": sum(d.is_trial for d in base)},
            phases=("base", "train", "final"),
        )

    def total(self, phase: str) -> int | None:
        return self.training if phase == "train" else self.trials


class Progress(events.Logger):
    def __init__(self, plan: Plan, shown: bool) -> None:
        self._plan = plan
        self._console = Console(stderr=True, highlight=False)
        self._shown, self._printed = shown, (events.Prompt, *[events.Notice] * shown)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._done = dict.fromkeys(plan.phases, 0) | plan.done
        self._phase = ""
        self._outcomes: deque[bool] = deque()
        self._returns: deque[float] = deque()
        self._missed = self._starved = self._training_ticks = 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=_WINDOW)  # time ended, ticks
        self._trial_sec = 0.0
        self._shown_at = time.monotonic()

    def __enter__(self) -> "Progress":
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
            case Accepted(inherited) if training := self._plan.training:
                skipped, plan = min(inherited, self._plan.warmup), self._plan
                warmup = plan.warmup - skipped
                self._plan = replace(plan, training=training - skipped, warmup=warmup)
            case events.EpisodeScored(_, score):
                self._outcomes.extend(score.sole_verdict)
            case events.EpisodeEnded(phase, summary):
                self._add(phase, summary, time.monotonic())

    def _add(self, phase: str, summary: EpisodeSummary, now: float) -> None:
        if not (summary.is_trial or summary.ending == "shadow"):
            return
        if phase != self._phase:
            self._end_phase()
            self._phase = phase
            self._outcomes = deque(maxlen=_WINDOW if self._phase == "train" else None)
            self._returns = deque(maxlen=self._outcomes.maxlen or 10_000)
        self._done[self._phase] += 1
        self._returns.append(summary.env_return)
        self._outcomes.extend([summary.success] * summary.is_judged)
        self._missed += summary.missed_ticks
        self._starved += summary.starved_ticks
        self._training_ticks += summary.ticks * (self._phase == "train")
        self._recent.append((now, summary.ticks))
        every_sec = 0.1 if self._live.is_started else _LINE_EVERY_SEC
        if self._shown and now - self._shown_at >= every_sec:
            self._shown_at = now
            self._show()

    def _show(self) -> None:
        line = f"{self._line()}  {self._time_left()}".rstrip()
        if not self._live.is_started:
            self._console.print(Text(line), soft_wrap=True)
            return
        row = Table.grid(padding=(0, 1))
        total, done = self._plan.total(self._phase), self._done[self._phase]
        width = min(24, self._console.width - len(line) - 2)
        row.add_row(Text(line), *[ProgressBar(total, done, width)] * (width > 4))
        self._live.update(row, refresh=True)

    def _end_phase(self) -> None:
        if self._shown and self._phase:
            self._console.print(Text(self._line()), soft_wrap=True)

    def _line(self) -> str:
        done, total = self._done[self._phase], self._plan.total(self._phase)
        name = "warm-up" if self._phase == "train" and done <= self._plan.warmup else self._phase
        count = f"{done}/{total}" if total else str(done)
        rate = sum(self._outcomes) / max(1, len(self._outcomes))
        success = f"success {rate:4.0%}  " if self._outcomes else ""
        if not self._outcomes and any(self._returns):
            success = f"return {sum(self._returns) / len(self._returns):.4g}  "
        starved = f"  starved {self._starved}" if self._starved else ""
        return f"{name:<7} {count:>7} episodes  {success}missed ticks {self._missed}{starved}"

    def _time_left(self) -> str:
        if len(self._recent) < 2 or self._plan.trials is None:
            return ""
        pace_sec = (self._recent[-1][0] - self._recent[0][0]) / (len(self._recent) - 1)
        if self._phase == "base":
            self._trial_sec = pace_sec
        left_sec = 0.0
        for phase in self._plan.phases:
            if (total := self._plan.total(phase)) is not None:
                # Trials are quicker than training on the virtual clock, where learning takes turns.
                each_sec = pace_sec if phase == self._phase else self._trial_sec or pace_sec
                left_sec += max(0, total - self._done[phase]) * each_sec
        if self._plan.ticks_left:
            length = sum(ticks for _, ticks in self._recent) / len(self._recent)
            left_sec += max(0, self._plan.ticks_left - self._training_ticks) / length * pace_sec
        minutes, seconds = divmod(math.ceil(left_sec), 60)
        return f"{minutes}:{seconds:02d} left"
