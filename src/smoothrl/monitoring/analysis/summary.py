"""The figures of a run, all from the episode summaries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.histogram import quantiles_ms
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.detector import detector_figures
from smoothrl.records.episode_summary import COUNTS, EpisodeSummary
from smoothrl.records.score import agreement
from smoothrl.run.pairs import measured_trials, reader
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.run_folder import RunFolder

Summaries = Sequence[EpisodeSummary]

RECENT = 20  # the episodes that "recent" means, wherever it is said
_POINTS = 240  # of a curve, which is about one for every four pixels
_FIRST_POINT = 5  # episodes; a mean of fewer is only noise
_WINDOWS = 25  # in a long run, whose window grows with it


@dataclass(frozen=True)
class CurvePoint:
    """The mean of the episodes up to one, and its 95% interval."""

    episode: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class VersionChange:
    """The first episode of a version. `is_back` if that is older than the robot's last."""

    episode: int
    version: int
    is_back: bool


@dataclass(frozen=True)
class Curve:
    """The moving average of success, or else of the return."""

    by_success: bool
    window: int  # episodes
    points: list[CurvePoint]
    changes: list[VersionChange] = field(default_factory=list)


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate, which stays sensible at 0% and 100%."""
    if not trials:
        return 0.0, 1.0
    z = 1.959964
    middle = (successes + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    low = 0.0 if successes == 0 else middle - half
    high = 1.0 if successes == trials else middle + half
    return low, high


def mean_with_interval(values: NDArray[Any], are_successes: bool) -> tuple[float, float, float]:
    """The mean, and the two ends of its 95% interval."""
    mean = values.mean()
    if are_successes:
        low, high = wilson_interval(int(values.sum()), len(values))
        return mean, low, high
    half = 1.96 * values.std() / math.sqrt(max(1, len(values) - 1))
    return mean, mean - half, mean + half


def summarise_trials(summaries: Summaries, version: int) -> Message:
    """With several `tasks`, it has the outcomes of each of them too."""
    tasks = {task: _outcomes(_trials(own, version)) for task, own in by_task(summaries).items()}
    return _trials(summaries, version) | ({"tasks": tasks} if tasks else {})


def _trials(summaries: Summaries, version: int) -> Message:
    """Averages are None where there was no trial. One that was left unscored is none."""
    trials = [summary for summary in summaries if summary.has_outcome]
    successes = sum(trial.success for trial in trials)
    count = len(trials)

    def rms(mean_squares: list[float]) -> float | None:
        return math.sqrt(sum(mean_squares) / count) if count else None

    return {
        "success": successes / count if count else None,
        "trials": count,
        "judged": sum(trial.is_judged or trial.success for trial in trials),
        **_interval(trials),
        "return": sum(trial.env_return for trial in trials) / count if count else None,
        "rms_accel": rms([trial.mean_square_accel for trial in trials]),
        "rms_jerk": rms([trial.mean_square_jerk for trial in trials]),
        "version": version,
        **_counts(summaries),
    }


def _are_identical(trials: Summaries) -> bool:
    """Trials that only repeat each task's one episode say nothing of any other start."""
    distinct = {(trial.task, trial.course, trial.success) for trial in trials}
    tasks = {trial.task for trial in trials}
    return len(trials) > len(distinct) == len(tasks) and all(trial.course for trial in trials)


def _interval(trials: Summaries) -> Message:
    if _are_identical(trials):
        return {"ci95": [0.0, 1.0], "identical": True}
    return {"ci95": list(wilson_interval(sum(trial.success for trial in trials), len(trials)))}


def by_task(summaries: Summaries) -> dict[str, list[EpisodeSummary]]:
    """In order of name. It is empty for a run of one task."""
    tasks = sorted({summary.task for summary in summaries} - {""})
    return {task: [summary for summary in summaries if summary.task == task] for task in tasks}


def run_figures(
    base: Summaries, training: Summaries, final: Summaries, version: int, warmup_episodes: int
) -> Message:
    """What summary.json, `status` and the dashboard all say of a training run."""
    trials = [summary for summary in training if summary.is_trial]
    return {
        "episodes": len(trials),
        "base": summarise_trials(base, 0),
        "warmup": _successes(trials[:warmup_episodes]),
        "training": _successes(training),
        "final": summarise_trials(final, version),
        **_counts(_own(base, training, final if version else ())),
    }


def summarise_run(
    run: RunFolder, wall_sec: float, status: str, reason: str | None, warmup_episodes: int
) -> Message:
    registry = run.registry()
    version = registry.final
    verdict = verdict_of(run)
    training = run.training.summaries()
    base, final = measured_trials(reader(run), version)
    if not version and status != "done":  # those are only the base's own trials
        final = []
    ran = _own(base, training, final if version else ())
    stored = [run.training.score(ended.index) for ended in training if ended.is_trial]
    scores = [score for score in stored if score]
    detector = detector_figures(run, training)
    return {
        "status": status,
        "reason": reason,
        **run_figures(base, training, final, version, warmup_episodes),
        "verdict": verdict.to_message(),
        "deployed": verdict.deployed,
        "stale_episodes": registry.record(registry.latest).get("stale_episodes", 0),
        "tick_lateness_ms": quantiles_ms(s.lateness_us for s in ran),
        **({"reward_model": agreement(scores)} if scores else {}),
        **({"detector": detector} if detector else {}),
        "wall_s": round(wall_sec, 2),
    }


def scores_of(summaries: Summaries, by_success: bool) -> NDArray[Any]:
    """Each trial's success, or its return."""
    return np.array([s.success if by_success else s.env_return for s in summaries], float)


def moving_average(trials: Summaries, by_success: bool) -> Curve:
    values = scores_of(trials, by_success)
    window = max(RECENT, len(trials) // _WINDOWS)
    ends = np.linspace(min(_FIRST_POINT, len(values)), len(values), min(_POINTS, len(values)))
    points = []
    for end in np.unique(ends.round().astype(int)):
        mean, low, high = mean_with_interval(values[max(0, end - window) : end], by_success)
        points.append(CurvePoint(trials[end - 1].index, mean, low, high))
    return Curve(by_success, window, points)


def against_base(ours: Summaries, base: Summaries, by_success: bool, where: str) -> Message | None:
    """`verdict` goes by the 95% interval of the difference (Newcombe's), for unpaired episodes."""
    if min(len(ours), len(base)) < 2:
        return None
    mean, low, high = mean_with_interval(scores_of(ours, by_success), by_success)
    other, least, most = mean_with_interval(scores_of(base, by_success), by_success)
    verdict = "undecided"
    start = "Not clearly different from the base"
    if _are_identical(ours) or _are_identical(base):
        start = "Undecided, since the episodes repeat one start"
    elif mean - other > math.hypot(mean - low, most - other):
        verdict = "better"
        start = "Better than the base"
    elif other - mean > math.hypot(high - mean, other - least):
        verdict = "worse"
        start = "Worse than the base"
    figures = f"{mean:.1%} success" if by_success else f"a return of {mean:.4g}"
    against = f"{other:.1%}" if by_success else f"{other:.4g}"
    return {"verdict": verdict, "text": f"{start}: {figures} {where}, against {against}."}


def _own(*sets: Summaries) -> list[EpisodeSummary]:
    return [summary for summary in chain(*sets) if not summary.inherited]


def _successes(summaries: Summaries) -> Message:
    """Of episodes that explored. Those of an earlier run are left out."""
    return _outcomes(summarise_trials([s for s in summaries if not s.inherited], 0))


def _outcomes(trials: Message) -> Message:
    names = ("success", "trials", "judged", "ci95", "identical", "return", "tasks")
    return {name: trials[name] for name in names if name in trials}


def _counts(summaries: Summaries) -> dict[str, int]:
    return {name: sum(getattr(summary, name) for summary in summaries) for name in COUNTS}
