"""The figures of summary.json, all from the episode summaries."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from smoothrl.core.episode_summary import COUNTS, EpisodeSummary
from smoothrl.core.histogram import quantiles_ms
from smoothrl.core.protocols import Message
from smoothrl.core.score import agreement
from smoothrl.storage.run_folder import RunFolder


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate, which stays sensible at 0% and 100%."""
    if not trials:
        return 0.0, 1.0
    z = 1.959964
    middle = (successes + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    low = 0.0 if successes == 0 else middle - half
    return low, 1.0 if successes == trials else middle + half


def mean_with_interval(values: NDArray[Any], are_successes: bool) -> tuple[float, float, float]:
    """The mean, and the two ends of its 95% interval."""
    mean, half = values.mean(), 1.96 * values.std() / math.sqrt(max(1, len(values) - 1))
    band = wilson_interval(int(values.sum()), len(values)) if are_successes else None
    return mean, *(band or (mean - half, mean + half))


def summarise_trials(summaries: Sequence[EpisodeSummary], version: int) -> Message:
    """Averages are None where there was no trial. One that was left unscored is none."""
    trials = [summary for summary in summaries if summary.has_outcome]
    successes, count = sum(trial.success for trial in trials), len(trials)

    def rms(mean_squares: list[float]) -> float | None:
        return math.sqrt(sum(mean_squares) / count) if count else None

    return {
        "success": successes / count if count else None,
        "trials": count,
        "judged": sum(trial.is_judged or trial.success for trial in trials),
        "ci95": list(wilson_interval(successes, count)),
        "return": sum(trial.env_return for trial in trials) / count if count else None,
        "rms_accel": rms([trial.mean_square_accel for trial in trials]),
        "rms_jerk": rms([trial.mean_square_jerk for trial in trials]),
        "version": version,
        **_counts(summaries),
    }


def summarise_run(
    run: RunFolder, wall_sec: float, status: str, reason: str | None, warmup_episodes: int
) -> Message:
    registry = run.registry()
    version = registry.current
    training = run.training.summaries()
    trials = {number: run.evaluation(number).summaries() for number in (0, version)}
    everything = [summary for summary in chain(training, *trials.values()) if not summary.inherited]
    scores = [s for d in training if d.is_trial and (s := run.training.score(d.index))]
    return {
        "status": status,
        "reason": reason,
        "episodes": sum(summary.is_trial for summary in training),
        "stale_episodes": registry.record(registry.latest).get("stale_episodes", 0),
        "base": summarise_trials(trials[0], 0),
        "warmup": _successes([d for d in training if d.is_trial][:warmup_episodes]),
        "training": _successes(training),
        "final": summarise_trials(trials[version], version),
        **_counts(everything),
        "tick_lateness_ms": quantiles_ms(summary.lateness_us for summary in everything),
        **({"reward_model": agreement(scores)} if scores else {}),
        "wall_s": round(wall_sec, 2),
    }


def _successes(summaries: Sequence[EpisodeSummary]) -> Message:
    """Of episodes that explored. Those of an earlier run are left out."""
    trials = summarise_trials([summary for summary in summaries if not summary.inherited], 0)
    return {name: trials[name] for name in ("success", "trials", "judged", "ci95", "return")}


def _counts(summaries: Sequence[EpisodeSummary]) -> dict[str, int]:
    return {name: sum(getattr(summary, name) for summary in summaries) for name in COUNTS}
