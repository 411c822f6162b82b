"""What a run's folder says of its episodes and versions, read once and then kept up to date."""

import contextlib
import os
import threading
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from smoothrl.config.schema import Config
from smoothrl.core.errors import SmoothRLError
from smoothrl.core.histogram import quantiles_ms
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis import summary as figures
from smoothrl.monitoring.analysis.summary import RECENT, Curve, VersionChange, summarise_trials
from smoothrl.records.assignment import EXPLORING, is_pairs_set
from smoothrl.records.episode_summary import COUNTS, EpisodeSummary
from smoothrl.run.pairs import measured_trials, whole_pairs
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

DAMAGED = EpisodeSummary(0, 0, "cut_short", False, 0.0, 0, 0, 0, 0, 0, 0, 0, 0.0, 0.0, {})

_MARKS = 240  # changes of version on a curve, beyond which they merge into a bar
_VERSIONS = 12  # the newest, in the dashboard's table
_LATENCIES = 60  # episodes, in its chart
_AWAITED = 256  # the last episodes of a set, which are read again until they are scored


@dataclass(frozen=True)
class Standing:
    """How some trials went. `success` is None if nothing says whether they succeeded."""

    success: float | None = None
    mean_return: float | None = None

    @classmethod
    def of(cls, trials: list[EpisodeSummary], by_success: bool) -> "Standing":
        if not trials:
            return cls()
        success = fmean(trial.success for trial in trials) if by_success else None
        return cls(success, fmean(trial.env_return for trial in trials))


class History:
    """Hold `guard` to use it. An episode of which nothing can be read has no ticks."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        self.run = run
        self.config = config
        self.guard = threading.RLock()
        self.registry = run.registry()
        self.sets: defaultdict[str, list[EpisodeSummary]] = defaultdict(list)
        self.newest: str | None = None  # the set that was last added to
        self._ended_at: dict[str, int] = {}
        self._marks_seen: dict[str, int] = {}
        self._figures: dict[tuple[str | None, int | None], Message] = {}

    def refresh(self) -> None:
        revision = self.registry.revision
        with contextlib.suppress(SmoothRLError):
            self.registry.refresh()
        if revision != self.registry.revision:
            self._figures = {}
        for recordings in self.run.all_recordings():
            known = len(self.sets[recordings.folder.name])
            self._read_new(recordings)
            self._read_scores(recordings, known)
            self._read_marks(recordings)
        self.newest = max(self._ended_at, key=self._ended_at.__getitem__, default=None)

    def _read_new(self, recordings: Recordings) -> None:
        name = recordings.folder.name
        rows = self.sets[name]
        known = len(rows)
        # The folder is listed only at first, so that a missing number does not hide later ones.
        listed = 0 if rows else len(recordings)
        while len(rows) < listed or os.path.exists(recordings.file(len(rows))):
            rows.append(_read(recordings, len(rows)))
        if len(rows) > known:
            self._ended_at[name] = recordings.ended_at(len(rows) - 1)
            self._figures = {}

    def _read_scores(self, recordings: Recordings, known: int) -> None:
        """Read again those whose outcome may have changed. `known` were there at the last look."""
        rows = self.sets[recordings.folder.name]
        for row in rows[-_AWAITED:]:
            awaits_score = row.is_unscored and row.is_trial
            # The operator may yet overrule the classifier.
            may_be_overruled = self.config.reward_model.most_verdicts and row.index >= known - 1
            if awaits_score or may_be_overruled:
                scored = _read(recordings, row.index)
                if scored != row:
                    rows[row.index] = scored
                    self._figures = {}

    def _read_marks(self, recordings: Recordings) -> None:
        name = recordings.folder.name
        rows = self.sets[name]
        marks = recordings.marks.all()
        for mark in marks[self._marks_seen.get(name, 0) :]:
            if mark.episode < len(rows):
                rows[mark.episode] = _read(recordings, mark.episode)
                self._figures = {}
        self._marks_seen[name] = len(marks)

    def trials(self, name: str) -> list[EpisodeSummary]:
        return [row for row in self._rows(name) if row.has_outcome]

    def is_by_success(self, name: str) -> bool:
        """Otherwise nothing says whether an episode succeeded, and its return is the measure."""
        rows = self.trials(name) or self.trials("base")
        return bool(self.config.reward_model.path) or any(row.is_judged for row in rows)

    def standing(self, name: str) -> Standing:
        """Of training's recent episodes, or of the whole of any other set."""
        trials = self.trials(name)
        if name == "train":
            trials = trials[-RECENT:]
        return Standing.of(trials, self.is_by_success(name))

    def figures(self, own: str | None, final: int | None) -> Message:
        """For `status`. `own` is the set of a run that does not train.

        `final` is the version under final evaluation, once training has come that far.
        """
        if (own, final) not in self._figures:
            self._figures[own, final] = self._work_out(own, final)
        return self._figures[own, final]

    def _work_out(self, own: str | None, final: int | None) -> Message:
        sets = self.sets
        name = own or "train"
        base, evaluated = measured_trials(self._rows, final or 0)
        if final is None:
            evaluated = []
        warmup = self.config.train.warmup_episodes
        by_success = self.is_by_success(name)
        found = figures.run_figures(base, sets["train"], evaluated, final or 0, warmup)
        if own:
            trials = summarise_trials(sets[own], 0)
            found |= {key: trials[key] for key in COUNTS}
            found["episodes"] = sum(row.is_trial for row in sets[own])
        lately = summarise_trials(self.trials(name)[-RECENT:], 0)
        found |= {
            "final": None if final is None else found["final"],
            "recent_success": lately["success"] if by_success else None,
            "recent_return": lately["return"],
        }
        if final is None or (own and not is_pairs_set(own)):
            return found | {"against_base": self._recent_against_base(name, by_success)}
        verdict = verdict_of(self.run, self._rows)
        return found | {"against_base": verdict.to_message(), "deployed": verdict.deployed}

    def _recent_against_base(self, name: str, by_success: bool) -> Message | None:
        """A guide while episodes go on. It decides nothing."""
        recent = self.trials(name)[-RECENT:]
        where = f"in the last {len(recent)} episodes"
        if name == "train":
            if not any(row.version for row in recent):
                return None
            where += ", which explore"
        base, _ = measured_trials(self._rows, self.registry.final)
        judged = [row for row in base if row.has_outcome]
        return figures.against_base(recent, judged, by_success, where)

    def _rows(self, name: str) -> list[EpisodeSummary]:
        """Half a pair is left out, since it would tell the operator which side runs next."""
        rows = self.sets.get(name, [])
        return whole_pairs(rows) if is_pairs_set(name) else rows

    def curve(self, name: str) -> Curve:
        """The moving average, and where the version changed."""
        rows = self.trials(name)
        changes = []
        for before, row in pairwise(rows):
            if row.version != before.version:
                is_back = row.version < before.version and row.robot == before.robot
                changes.append(VersionChange(row.index, row.version, is_back))
        thinned = changes[:: 1 + len(changes) // _MARKS]
        steps_back = [change for change in changes if change.is_back][-_MARKS:]
        curve = figures.moving_average(rows, self.is_by_success(name))
        return replace(curve, changes=thinned + steps_back)

    def latencies(self) -> list[tuple[int, float, float]]:
        """For each recent episode: its number, and its inference's p50 and p99 in ms."""
        found = []
        for row in self.sets.get(self.newest or "", [])[-_LATENCIES:]:
            if row.latency_us:
                quantiles = quantiles_ms([row.latency_us])
                found.append((row.index, quantiles["p50"], quantiles["p99"]))
        return found

    def versions(self) -> list[Message]:
        """The newest, those in a slot, and the base. Trials count ahead of exploration."""
        registry = self.registry
        ran = defaultdict(list)
        newest = range(max(1, registry.latest - _VERSIONS + 1), registry.latest + 1)
        shown = {0, registry.current, registry.last_good, registry.canary or 0, *newest}
        for name in self.sets:
            for row in self._rows(name):
                if row.version in shown:
                    ran[row.version, name in EXPLORING].append(row)
        listed = []
        for version in sorted(shown, reverse=True):
            with contextlib.suppress(SmoothRLError):
                record = registry.record(version)
                about = {"episodes": record.get("episodes", 0), "note": record.get("note", "")}
                about["abandoned"] = version in registry.abandoned
                is_explored = not ran[version, False]
                about["is_explored"] = is_explored
                listed.append(about | summarise_trials(ran[version, is_explored], version))
        return listed


def _read(recordings: Recordings, index: int) -> EpisodeSummary:
    try:
        summary = recordings.summary_as_judged(index)
    except SmoothRLError:
        summary = DAMAGED
    return summary if summary.index == index else replace(summary, index=index)
