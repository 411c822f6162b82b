"""How fast each stage of a run is going, from its events."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from statistics import fmean

from smoothrl.core.histogram import quantiles_ms
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.summary import RECENT
from smoothrl.monitoring.progress import is_after_training
from smoothrl.records import events
from smoothrl.records.episode_summary import EpisodeSummary

UPDATE_FIGURES = ("critic_loss", "actor_loss", "value", "correction", "at_bound")

_BEHIND = 3  # episodes that wait, from which the learner cannot be idle, whatever it last reported


@dataclass(frozen=True)
class _Mark:
    """An episode, and where the learner was when it ended."""

    summary: EpisodeSummary
    time: float
    busy_sec: float
    updates: int
    backlog: int
    staleness: int


class RunStats(events.Logger):
    """It looks at the last so many episodes, which are those of training if there were any."""

    def __init__(self, episodes: int = RECENT) -> None:
        self._marks: deque[_Mark] = deque(maxlen=episodes)
        self._learner = events.LearnerUpdated(0, 0, 0, 0, 0, {}, 0.0)
        self._busy_sec = 0.0
        self._recorded = 0
        self._phase = ""
        self._outcomes = {"base": (0, 0), "warmup": (0, 0)}  # successes, and trials
        self._guard = threading.Lock()

    def log(self, event: events.Event) -> None:
        with self._guard:
            if isinstance(event, events.LearnerUpdated):
                self._learner = event
                self._busy_sec = self._busy_sec + event.busy_sec
            elif isinstance(event, events.EpisodeEnded):
                self._add(event.summary, event.phase)

    def count(self, summary: EpisodeSummary, phase: str) -> None:
        """Toward the success of the base or of the warm-up, which a resumed run has had already."""
        is_warmup = phase == "train" and not (summary.version or summary.human_ticks)
        if (phase == "base" or is_warmup) and summary.has_outcome and summary.is_judged:
            name = "warmup" if is_warmup else "base"
            successes, trials = self._outcomes[name]
            self._outcomes[name] = successes + summary.success, trials + 1

    def figures(self) -> Message | None:
        """None before the first episode."""
        with self._guard:
            marks = list(self._marks)
            learner = self._learner
            busy_sec = self._busy_sec
            backlog = max(0, self._recorded - learner.learned)
        if not marks:
            return None
        summaries = [mark.summary for mark in marks]
        first = marks[0]
        last = marks[-1]
        # Rates fall while nothing happens, unless that is because training is over.
        now = last.time if is_after_training(self._phase) else time.monotonic()
        span_sec = max(now - first.time, 1e-9) if len(marks) > 1 else float("inf")

        def total(name: str) -> float:
            return float(sum(getattr(summary, name) for summary in summaries))

        learner_sec = busy_sec - first.busy_sec
        outcomes = [s.success for s in summaries if s.has_outcome and s.is_judged]
        return {
            "episodes": len(marks),
            "is_wall": any(summary.is_wall for summary in summaries),
            "span_sec": span_sec if len(marks) > 1 else 0.0,
            "success": fmean(outcomes) if outcomes else None,
            "return": total("env_return") / len(marks),
            **{
                name: total(name)
                for name in ("ticks", "missed_ticks", "starved_ticks", "late_chunks", "decisions")
            },
            **{name: total(name) for name in ("inference_sec", "step_sec", "reset_sec", "seconds")},
            "lost_success": total("lost_success") / len(marks),
            "learner_sec": learner_sec,
            "inference_ms": quantiles_ms(summary.latency_us for summary in summaries),
            "step_ms": quantiles_ms(summary.step_us for summary in summaries),
            "lateness_ms": quantiles_ms(summary.lateness_us for summary in summaries),
            "batch_size": total("batched") / max(1, total("decisions")),
            "frames_per_sec": (total("ticks") - first.summary.ticks) / span_sec,
            "updates_per_sec": (learner.updates - first.updates) / span_sec,
            "learner_idle": 0.0 if backlog >= _BEHIND else max(0.0, 1 - learner_sec / span_sec),
            "backlog": backlog,
            "mean_backlog": fmean(mark.backlog for mark in marks),
            "replay": learner.replay,
            "staleness": fmean(mark.staleness for mark in marks),
            **dict.fromkeys(UPDATE_FIGURES),
            **{name: value for name, value in learner.metrics.items() if name in UPDATE_FIGURES},
            **self._outcomes,
            "robots": len({summary.robot for summary in summaries}),
        }

    def _add(self, summary: EpisodeSummary, phase: str) -> None:
        self._phase = phase
        if is_after_training(phase) and self._recorded:
            return
        self.count(summary, phase)
        learner = self._learner
        backlog = 0
        staleness = 0
        if phase == "train":
            if not self._recorded:  # the first of training
                self._marks.clear()
            self._recorded = summary.index + 1
            backlog = max(0, summary.index - learner.learned)
            staleness = max(0, learner.version - summary.version)
        mark = _Mark(summary, time.monotonic(), self._busy_sec, learner.updates, backlog, staleness)
        self._marks.append(mark)
