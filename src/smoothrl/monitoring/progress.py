"""Where a run stands: its phase, how far that has come, and the time that is left."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.records import events
from smoothrl.records.assignment import EPISODE_PHASES, evaluation_set, pairs_set
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.signals import Accepted, Replanned
from smoothrl.run.pairs import ends_in_pairs, whole_pairs

_LINE_EVERY_SEC = 10.0  # often enough to show life, and rarely enough for a log file
TITLES = {
    "base": "Base evaluation",
    "warmup": "Warm-up",
    "train": "Training",
    "final": "Final evaluation",
    "trials": "Trials",
    "shadow": "Shadow mode",
}

_PACED_OVER = 50  # episodes, enough to even out their lengths
_AT_REST = ("paused", "halted", "estopped")


@dataclass(frozen=True)
class Plan:
    """How many episodes lie ahead. A total of None is not known."""

    trials: int | None  # in each evaluation
    training: int | None = 0  # with the warm-up
    warmup: int = 0
    ticks_left: int | None = None  # where training ends by frames
    done: dict[str, int] = field(default_factory=dict)  # by phase, before a resume
    phases: tuple[str, ...] = ("trials",)
    inherited: int = 0  # episodes of earlier runs, which stand in for the warm-up's
    is_paired: bool = False  # the base's trials are among the final ones, which may end early

    @classmethod
    def of_training(
        cls, config: Config, read: Callable[[str], Sequence[EpisodeSummary]], version: int
    ) -> "Plan":
        """`read` gives a set of recordings, and `version` is the final one."""
        train = config.train
        frames = config.train.total_timesteps
        recorded = read("train")
        own = [summary for summary in recorded if not summary.inherited]
        sets = {phase: read(phase) for phase in EPISODE_PHASES} | {"train": own}
        done = {phase: sum(summary.is_trial for summary in sets[phase]) for phase in sets}
        plan = cls(
            trials=0 if config.fleet.follow else config.eval.episodes,
            training=None if frames else train.warmup_episodes + train.episodes,
            warmup=train.warmup_episodes,
            ticks_left=frames - sum(summary.ticks for summary in own) if frames else None,
            done=done,
            phases=EPISODE_PHASES,
            inherited=len(recorded) - len(own),
            is_paired=ends_in_pairs(config),
        )
        if plan.is_over("train", done["train"], 0):
            done["final"] = sum(summary.is_trial for summary in read(evaluation_set(version)))
            if plan.is_paired:
                done["final"] = len(whole_pairs(read(pairs_set(version, is_sim=False))))
        return plan

    @property
    def own_warmup(self) -> int:
        return max(0, self.warmup - self.inherited)

    def total(self, phase: str) -> int | None:
        if self.is_paired and phase == "base":
            return 0
        if self.is_paired and phase == "final":
            return 2 * (self.trials or 0)
        if phase != "train":
            return self.trials
        if not self.training:
            return self.training
        return self.training - self.warmup + self.own_warmup

    def is_over(self, phase: str, done: int, ticks: int) -> bool:
        if phase == "train" and self.ticks_left is not None:
            return ticks >= self.ticks_left
        total = self.total(phase)
        return total is not None and done >= total


class Progress(events.Logger):
    """The terminal, `status` and the dashboard all show this one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._done = dict.fromkeys(plan.phases, 0) | plan.done
        self._reached = 0  # the place in the plan of the latest phase that has had an episode
        self._training_ticks = 0
        self._recent: deque[tuple[float, int]] = deque(maxlen=_PACED_OVER)  # time ended, ticks
        self._trial_sec = 0.0  # the pace of the base's evaluation
        self._rested_sec = 0.0
        self._resting_since: float | None = None

    def log(self, event: events.Event) -> None:
        match event:
            case Accepted(inherited):
                self._plan = replace(self._plan, inherited=inherited)
            case Replanned(training_left, trials):
                self._replan(training_left, trials)
            case events.StateChanged(state):
                now = time.monotonic()
                if self._resting_since is not None:
                    self._rested_sec += now - self._resting_since
                self._resting_since = now if state in _AT_REST else None
            case events.EpisodeMarked("train", before, after) if "train" in self._done:
                if not after.inherited:
                    self._done["train"] += int(after.is_trial) - int(before.is_trial)
            case events.EpisodeEnded(phase, summary):
                if phase == "train":
                    self._training_ticks += summary.ticks
                if summary.is_trial or summary.ending == "shadow":
                    self._done[phase] += 1
                    self._reached = max(self._reached, self._plan.phases.index(phase))
                    self._recent.append((self._now(), summary.ticks))
                    if phase == "base":
                        self._trial_sec = self._pace_sec()

    def _replan(self, training_left: int, trials: int) -> None:
        plan = self._plan
        training = self._done["train"] + training_left + plan.warmup - plan.own_warmup
        self._plan = replace(plan, training=training, trials=trials, ticks_left=None)
        if training_left:  # perhaps after trials that decided nothing
            self._reached = min(self._reached, plan.phases.index("train"))
            self._done["final"] = 0

    def current(self) -> Message:
        """`done` counts the phase's episodes that have ended, and `seconds_left` is for the run."""
        plan = self._plan
        ticks = self._training_ticks
        ahead = [
            p for p in plan.phases[self._reached :] if not plan.is_over(p, self._done[p], ticks)
        ]
        if ahead:
            position = self.position(ahead[0], is_next=True)
            seconds = self._seconds_left(ahead)
        else:
            filled = [phase for phase in plan.phases if plan.total(phase) != 0]
            position = self.position(filled[-1] if filled else plan.phases[0], is_next=False)
            seconds = None
        text = f"{position['text']}, {clock(seconds)} left" if seconds else position["text"]
        return position | {"seconds_left": seconds, "text": text}

    def position(self, phase: str, is_next: bool) -> Message:
        """Of a phase's next episode, or of its last one. The warm-up is a phase of its own here."""
        done = self._done[phase]
        total = self._plan.total(phase)
        warmup = self._plan.own_warmup
        episode = done + 1 if is_next else done
        if phase == "train" and warmup and episode <= warmup:
            phase = "warmup"
            total = warmup
        elif phase == "train":
            done -= warmup
            if total:
                total -= warmup
        count = f"{done} of {total}" if total else f"{done} so far"
        return {"phase": phase, "done": done, "total": total, "text": f"{TITLES[phase]}, {count}"}

    def _now(self) -> float:
        """This clock stands still while the robot is paused."""
        return (self._resting_since or time.monotonic()) - self._rested_sec

    def _pace_sec(self) -> float:
        recent = list(self._recent)
        return (recent[-1][0] - recent[0][0]) / max(1, len(recent) - 1)

    def _seconds_left(self, ahead: list[str]) -> int | None:
        plan = self._plan
        recent = list(self._recent)
        if len(recent) < 2 or plan.trials is None:
            return None
        pace_sec = self._pace_sec()
        left_sec = -min(pace_sec, self._now() - recent[-1][0])
        for phase in ahead:
            total = plan.total(phase)
            if total is not None:
                # Trials are quicker than training on the virtual clock, where learning takes turns.
                each_sec = pace_sec if phase == "train" else self._trial_sec or pace_sec
                left_sec += (total - self._done[phase]) * each_sec
            else:
                length = sum(ticks for _, ticks in recent) / len(recent)
                left_sec += ((plan.ticks_left or 0) - self._training_ticks) / length * pace_sec
        return max(1, math.ceil(left_sec))


def is_after_training(phase: str | None) -> bool:
    return phase in EPISODE_PHASES[EPISODE_PHASES.index("train") + 1 :]


def shown_phases(config: Config) -> list[tuple[str, str]]:
    """The name and the title of each phase that a training run has episodes in, in order."""
    names = []
    for phase in EPISODE_PHASES:
        if phase == "train":
            if config.train.warmup_episodes:
                names.append("warmup")
            names.append(phase)
        elif config.eval.episodes and not (phase == "base" and ends_in_pairs(config)):
            names.append(phase)
    return [(name, TITLES[name]) for name in names]


def clock(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours = f"{minutes // 60}:{minutes % 60:02d}" if minutes >= 60 else minutes
    return f"{hours}:{seconds:02d}"


def at_the_end(progress: Message, outcome: str | None) -> Message:
    text = progress["text"].removesuffix(f", {clock(progress['seconds_left'] or 0)} left")
    whole = {"done": "Finished", "relearned": "Relearned from recordings"}.get(outcome or "")
    text = whole or f"{(outcome or 'ended').capitalize()} at {text}"
    return progress | {"seconds_left": None, "text": text}


class Countdown:
    """A line on standard error every few seconds, for work that has no robot."""

    def __init__(self, unit: str, total: int, is_shown: bool) -> None:
        self._unit = unit
        self._total = total
        self._is_shown = is_shown
        self._shown_at = time.monotonic()
        self._losses: list[float | None] = []

    def advance(self, done: int, loss: float | None = None) -> None:
        """After each unit of the work. A line has the mean loss since the last one."""
        self._losses.append(loss)
        took = time.monotonic() - self._shown_at
        if took < _LINE_EVERY_SEC and done < self._total:
            return
        left = clock(round(took / len(self._losses) * (self._total - done)))
        line = f"{self._unit} {done:,} of {self._total:,}, {left} left"
        if losses := [loss for loss in self._losses if loss is not None]:
            line += f": loss {sum(losses) / len(losses):.4g}"
        if self._is_shown:
            print(line, file=sys.stderr)
        self._shown_at = time.monotonic()
        self._losses = []
