"""Which head the robot runs: the registry's current one or its canary, or else the last good."""

import contextlib
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from smoothrl.algorithms.table import head_type
from smoothrl.config.schema import MonitorsConfig, ReleaseConfig, TrainConfig
from smoothrl.control.monitors import EpisodeMonitors
from smoothrl.control.regression import (
    BASELINE,
    DEFAULT_DROP,
    TRUSTED_AFTER,
    Regression,
    RegressionTest,
    is_plainly_worse,
    is_worse,
)
from smoothrl.core.errors import DiskFull, InputError
from smoothrl.records import events
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.events import Emit
from smoothrl.records.mark import Mark
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import Registry

_AWAITED_SCORES = 64  # episodes kept in memory for a slow reward model; older ones go unjudged
_MARK_EVERY = 10  # episodes at least between two good versions, since each is a write to disk
_COMPARED_DECISIONS = 16  # of an episode, at most, so that comparing two versions is quick
_ALL_TASKS = ""  # in place of a task's name. It is also the task of a run that has only one.


@dataclass
class _Arms:
    """The scores since a canary began."""

    canary: list[float] = field(default_factory=list)
    rest: list[float] = field(default_factory=list)


class HeadSelector:
    """Used only between episodes. It needs neither the learner nor the network."""

    def __init__(self, registry: Registry, spec: HeadSpec, train: TrainConfig, emit: Emit) -> None:
        self._registry = registry
        self._spec = spec
        self._emit = emit
        self._by_success = train.reward == "success"
        self._head_type = head_type(train.algorithm, spec)
        # One for all episodes together, under _ALL_TASKS, and with several tasks one for each.
        self._tests: defaultdict[str, RegressionTest] = defaultdict(RegressionTest)
        self._task_count = max(1, len(spec.reads.tasks))
        self._trusted: dict[str, int | None] = {}  # by each test that has had an episode
        self._running = registry.current  # the last that could be loaded
        self._heads: dict[int, HeadVersion | None] = {0: None}
        self._heads[self._running] = registry.load(self._running)
        self._refused: set[int] = set()
        self._canary: int | None = None
        self._arms: dict[str, _Arms] = {}  # by task
        self._since_mark = 0

    def recall(
        self, earlier: Iterable[EpisodeSummary], recordings: Recordings | None = None
    ) -> None:
        """Episodes to compare the next ones with. `recordings` show what their versions changed."""
        passed_over = {*self._registry.abandoned, self._registry.canary}
        own = [summary for summary in earlier if _is_evidence(summary) and not summary.inherited]
        standing = [summary for summary in own if summary.version not in passed_over]
        for task in {_ALL_TASKS, *(summary.task for summary in own)}:
            kept = [summary for summary in standing if task in (_ALL_TASKS, summary.task)]
            kept = kept[-BASELINE:]
            test = self._tests[task]
            for position, summary in enumerate(kept):
                is_new = test.last_version not in (None, summary.version)
                is_recent = len(kept) - position <= 2 * TRUSTED_AFTER
                change = 0.0
                if recordings and is_new and is_recent:
                    with contextlib.suppress(InputError):
                        episode = recordings.read(summary.index, observations=False)
                        change = self._change(episode, test.last_version)
                number = summary.index if recordings else None  # others are of other sets
                test.add(summary.version, self._score(summary), change, number)

    def recall_training(self, recordings: Recordings) -> None:
        summaries = recordings.summaries()
        self._registry.refresh()
        self.recall([recordings.as_scored(summary) or summary for summary in summaries], recordings)

    def choose(
        self, turn: int, release: ReleaseConfig, stated: int | None = None
    ) -> HeadVersion | None:
        """Catch up with the registry, and give the head for an episode. None is the base alone.

        A `stated` version always runs. Otherwise a canary gets its share of the turns, evenly
        spaced, and the current version gets the others.
        """
        self._follow_registry()
        if stated is not None and stated not in self._heads:
            self._heads[stated] = self._registry.load(stated)
        self._unload_unused(stated)
        if stated is not None:
            return self._heads[stated]
        share = release.canary_share
        is_canarys_turn = int((turn + 1) * share) > int(turn * share)
        if self._canary and is_canarys_turn:
            return self._heads[self._canary]
        return self._heads[self._running]

    def _follow_registry(self) -> None:
        """Load its canary, its current version, and the one that a rollback would need."""
        registry = self._registry
        registry.refresh()
        while registry.canary and not self._fetch(registry.canary):
            registry.end_canary(False, "its file is damaged")
        if registry.canary != self._canary:
            self._canary = registry.canary
            self._arms = {}
        if self._fetch(registry.current):
            self._running = registry.current
        self._fetch(registry.last_good)

    def _unload_unused(self, stated: int | None) -> None:
        kept = [0, stated, self._running, self._registry.last_good, self._canary]
        kept += [test.last_version for test in self._tests.values()]
        self._heads = {number: head for number, head in self._heads.items() if number in kept}

    def add(self, episode: Episode, summary: EpisodeSummary) -> None:
        """Keep an episode as evidence, and leave any verdict to the learner's side."""
        if not _is_evidence(summary):
            return
        for task in {_ALL_TASKS, summary.task}:
            test = self._tests[task]
            change = self._change(episode, test.last_version)
            if task:  # a round of small steps lies between two of its episodes, and they add up
                change /= self._task_count**0.5
            test.add(summary.version, self._score(summary), change, summary.index)

    def amend(self, mark: Mark) -> None:
        """The operator has changed the verdict of an episode that may be among the evidence."""
        for test in self._tests.values():
            if mark.verdict == "discard":
                test.amend(mark.episode, None)
            elif self._by_success:
                test.amend(mark.episode, float(mark.verdict == "success"))

    def report(
        self, episode: Episode, summary: EpisodeSummary, release: ReleaseConfig, done: int
    ) -> None:
        """`done` counts the episodes that the learner has been given."""
        if not _is_unhelped_trial(summary):
            return
        registry = self._registry
        registry.refresh()
        if self._canary and self._canary == registry.canary:
            for task in {_ALL_TASKS, summary.task}:
                arms = self._arms.setdefault(task, _Arms())
                scores = arms.canary if summary.version == self._canary else arms.rest
                scores.append(self._score(summary))
            self._compare(release)
        if summary.version == self._canary or summary.is_experiment:
            return
        self.add(episode, summary)
        self._since_mark += 1
        drop = release.rollback_drop
        for task in dict.fromkeys((summary.task, _ALL_TASKS)):
            self._trusted.setdefault(task, None)
            if not drop:
                continue
            tasks = self._task_count if task else 1
            if fall := self._tests[task].regression(drop, tasks):
                self._go_back(fall, task, summary.version, done + release.hold_episodes)
                return
        if self._since_mark >= _MARK_EVERY:
            self._mark_good(drop or DEFAULT_DROP)

    def _go_back(self, fall: Regression, task: str, version: int, held_until: int) -> None:
        registry = self._registry
        text = (
            f"version {version} scored {self._shown(fall.after)} in {fall.episodes} "
            f"episodes{_of(task)}, after {self._shown(fall.before)} before"
        )
        for other in self._tests.keys() - {task}:
            self._tests[other].forget_from(fall.version)
        good_score = self._tests[task].mean_score(registry.last_good)
        if registry.pinned or registry.last_good == registry.current:
            why = "pinned" if registry.pinned else "the last good one"
            self._emit(events.Alert(f"{text}; it is {why}, and stays"))
        elif good_score is not None and good_score < fall.after:
            other = f"the last good one scored {self._shown(good_score)}"
            self._emit(events.Alert(f"{text}; it stays, since {other}"))
        elif self._fetch(registry.last_good):
            registry.roll_back("robot", text, held_until=held_until)
            self._emit(events.Alert(f"{text}; rolled back to version {registry.current}"))

    def _mark_good(self, drop: float) -> None:
        """Once every task has come to trust another version, the oldest of those."""
        registry = self._registry
        for task in self._trusted:
            version = self._tests[task].trusted(drop)
            if version is not None:
                self._trusted[task] = version
        found = [version for version in self._trusted.values() if version is not None]
        if len(found) < len(self._trusted):
            return
        good = min(found)
        self._trusted = dict.fromkeys(self._trusted)
        is_new = good != registry.last_good and good not in registry.abandoned
        if is_new and registry.has(good):  # an agent keeps only its last few heads
            self._since_mark = 0
            registry.mark_good(good)

    def _compare(self, release: ReleaseConfig) -> None:
        """A canary fails if it is worse over all tasks, or plainly worse in one."""
        drop = release.rollback_drop or DEFAULT_DROP
        harmed = [
            task
            for task, arms in self._arms.items()
            if is_plainly_worse(arms.canary, arms.rest, drop)
        ]
        task = max(harmed, default=_ALL_TASKS)
        arms = self._arms[task]
        wanted = release.canary_episodes * max(1, len(self._arms) - 1)
        if not harmed and min(len(arms.canary), len(arms.rest)) < wanted:
            return
        canary_score = statistics.fmean(arms.canary)
        rest_score = statistics.fmean(arms.rest)
        passed = not is_worse(canary_score, rest_score, drop)
        text = (
            f"canary {self._canary} scored {self._shown(canary_score)} in {len(arms.canary)} "
            f"episodes{_of(task)}, and version {self._running} {self._shown(rest_score)} "
            f"in {len(arms.rest)}"
        )
        self._registry.end_canary(passed, text)
        if passed:
            self._emit(events.Notice(f"{text}; promoted"))
        else:
            self._emit(events.Alert(f"{text}; dropped"))

    def _fetch(self, version: int) -> bool:
        """Load a version unless it is loaded or was refused. Says if it can run."""
        if version not in self._heads and version not in self._refused:
            try:
                self._heads[version] = self._within_bound(self._registry.load(version))
            except InputError as error:
                self._refused.add(version)
                self._emit(events.Alert(f"the robot keeps version {self._running}: {error}"))
        return version in self._heads

    def _within_bound(self, head: HeadVersion | None) -> HeadVersion | None:
        """A head acts by its own bound, which must not take the place of a stated one."""
        if head and head.spec.residual_bound != self._spec.with_bound_of(head.spec).residual_bound:
            raise InputError(
                f"version {head.version} was trained with train.residual_bound "
                f"{head.spec.residual_bound}, and here it is {self._spec.residual_bound}"
            )
        return head

    def _change(self, episode: Episode, last: int | None) -> float:
        """How differently the `last` version would have acted here, in units of the bound."""
        if last is None or last == episode.version or not episode.decisions:
            return 0.0
        is_here = last in self._heads or self._registry.has(last)
        if not (is_here and self._fetch(last) and self._fetch(episode.version)):
            return 1.0
        old = self._head_type(self._spec, self._heads[last])
        new = self._head_type(self._spec, self._heads[episode.version])
        sample = episode.decisions[:: 1 + len(episode.decisions) // _COMPARED_DECISIONS]
        gaps = [new.output(decision) - old.output(decision) for decision in sample]
        return new.share_of_change(episode.choices) * float(np.sqrt(np.mean(np.square(gaps))))

    def _score(self, summary: EpisodeSummary) -> float:
        return float(summary.success) if self._by_success else summary.env_return

    def _shown(self, score: float) -> str:
        return f"{score:.0%}" if self._by_success else f"{score:.3g}"


def _of(task: str) -> str:
    return f" of the task {task}" if task else ""


def _is_unhelped_trial(summary: EpisodeSummary) -> bool:
    """A success that a person helped with says nothing of the head."""
    return summary.has_outcome and not summary.human_ticks


def _is_evidence(summary: EpisodeSummary) -> bool:
    """Of a fall. A head that tries other choices than its best is expected to do worse."""
    return _is_unhelped_trial(summary) and not summary.is_experiment


class EpisodeReview:
    """After an episode, the monitors look at it, and it counts for or against its head."""

    def __init__(
        self, recordings: Recordings, selector: HeadSelector | None, is_scored: bool
    ) -> None:
        self._recordings = recordings
        self._selector = selector
        self._is_scored = is_scored
        self._monitors = EpisodeMonitors()
        self._waiting: deque[tuple[Episode, EpisodeSummary]] = deque(maxlen=_AWAITED_SCORES)
        self._marks_seen = 0

    def add(
        self,
        episode: Episode,
        summary: EpisodeSummary,
        monitors: MonitorsConfig,
        release: ReleaseConfig,
        done: int = 0,
        replay: int | None = None,
    ) -> str | None:
        """Returns a reason to halt. With a reward model, an episode waits for its score."""
        self._follow_marks()
        waiting = self._waiting
        fault = None
        waiting.append((episode, summary))
        while waiting and not fault:
            episode, summary = waiting[0]
            summary = self._recordings.summary_as_marked(summary)
            judged = self._recordings.as_scored(summary) if self._is_scored else summary
            if judged is None:
                break
            waiting.popleft()
            fault = self._monitors.episode(judged, monitors, replay)
            try:
                if self._selector:
                    self._selector.report(episode, judged, release, done)
            except DiskFull as error:
                fault = str(error)
        return fault

    def _follow_marks(self) -> None:
        if self._selector is None:
            return
        marks = self._recordings.marks.all()
        for mark in marks[self._marks_seen :]:
            self._selector.amend(mark)
        self._marks_seen = len(marks)
