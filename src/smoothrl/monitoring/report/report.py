"""report.html: one file that tells how a run went."""

import contextlib
from pathlib import Path

import jinja2
import numpy as np

from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis import attention
from smoothrl.monitoring.analysis.summary import (
    against_base,
    by_task,
    ended_on_base,
    moving_average,
)
from smoothrl.monitoring.report import plots
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

_TRIALS_DRAWN = 40
_DIMENSIONS_DRAWN = 8


def render_report(run: RunFolder, config: Config, summary: Message) -> str:
    training = [ended for ended in run.training.summaries() if ended.is_trial]
    warmup = config.train.warmup_episodes
    has_success = config.train.reward == "success" or any(d.is_judged for d in training)
    window, curves, judged = 0, [], [ended for ended in training if ended.has_outcome]
    for by_success in (*[True] * has_success, *[False] * (config.train.reward == "env")):
        window, points = moving_average(judged, by_success)
        curves += [plots.learning_curve(points, warmup, summary, by_success)] if points else []

    task_curves = {}
    for task, own in by_task(judged).items():
        results = {
            name: summary[name] | summary[name].get("tasks", {}).get(task, {"trials": 0})
            for name in ("base", "final")
        }
        points = moving_average(own, has_success)[1]
        task_curves[task] = plots.learning_curve(points, warmup, results, has_success)

    version = summary["final"]["version"]
    sets = {"base": run.evaluation(0), "final": run.evaluation(version)}
    trials = {name: _read(recordings, recordings.summaries()) for name, recordings in sets.items()}
    outcomes = [[s for s in one.summaries() if s.has_outcome] for one in sets.values()]
    is_complete = version and len(outcomes[1]) >= config.eval.episodes
    verdict = against_base(outcomes[1], outcomes[0], has_success, "in the final evaluation")
    are_trials = bool(version) and all(trials.values())
    if (
        not are_trials and summary["status"] != "relearned"
    ):  # the next best comparison: the start of training, and its end
        trials = {
            "base": _read(run.training, training[: warmup or len(training) // 10]),
            "final": _read(run.training, training[warmup:][-_TRIALS_DRAWN:]),
        }
    trials = {name: episodes for name, episodes in trials.items() if episodes}
    example = _example(trials, are_trials)
    size = len(next(iter(example.values())).frames[0].executed) if example else 0
    # The dimensions that the head corrects come first.
    bound = np.resize(spec.residual_bound if (spec := run.spec()) else 1, size)
    dimensions = np.argsort(bound == 0, kind="stable")

    scheduled = _least_punctual(run.training if len(run.training) else sets["base"])
    loader = jinja2.FileSystemLoader(Path(__file__).parents[1])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("report/report.html.jinja").render(
        config=secrets.hidden(config.to_message()),
        corrects=not spec or spec.corrects,
        timing=config.timing.frames,
        config_text=settings.dumped(secrets.hidden(settings.read_file(run.config_file))),
        summary=summary,
        window=window,
        verdict=verdict if is_complete else ended_on_base(training, version),
        is_wall=config.timing.clock == "wall" or any(d.is_wall for d in training),
        has_success=has_success,
        curves=curves,
        task_curves=task_curves,
        scheduled=scheduled,
        timeline=scheduled and plots.timeline(scheduled, config.timing.frames),
        trials=trials,
        are_trials=are_trials,
        approaches=plots.approaches(trials),
        example=example,
        looks=_looks(run, sets["final"] if are_trials else run.training, example.get("final")),
        commands=[
            plots.commands(
                example, dimension, _name_of(run.declared(), dimension), config.timing.control_hz
            )
            for dimension in dimensions[:_DIMENSIONS_DRAWN]
        ],
    )


def _looks(
    run: RunFolder, recordings: Recordings, episode: Episode | None
) -> dict[str, list[attention.Moment]]:
    """Where the head's encoder looks in that episode, if it has one."""
    if episode and (encoder := attention.encoder_of(run, episode.version)):
        with contextlib.suppress(InputError):
            seen = recordings.read(episode.index, observations=False, reduced=True)
            return attention.moments(seen, encoder)
    return {}


def _name_of(declared: Message, dimension: int) -> str:
    names, units = declared.get("action_names"), declared.get("action_units")
    name = names[dimension] if names else f"action {dimension}"
    return f"{name} ({units[dimension % len(units)]})" if units else name


def _read(recordings: Recordings, summaries: list[EpisodeSummary]) -> list[Episode]:
    drawn = [summary for summary in summaries if summary.is_trial][:_TRIALS_DRAWN]
    return [episode for summary in drawn if (episode := _whole(recordings, summary))]


def _whole(recordings: Recordings, summary: EpisodeSummary) -> Episode | None:
    with contextlib.suppress(InputError):
        if not (episode := recordings.read(summary.index, observations=False)).damage:
            return episode
    return None


def _example(trials: dict[str, list[Episode]], paired: bool) -> dict[str, Episode]:
    """From the first start on which the base failed, however the final policy did there."""
    base = trials.get("base", [])
    first = next((i for i, episode in enumerate(base) if not episode.success), 0) if paired else 0
    return {name: episodes[min(first, len(episodes) - 1)] for name, episodes in trials.items()}


def _least_punctual(recordings: Recordings) -> Episode | None:
    summaries = recordings.summaries()
    worst = max(summaries, key=lambda d: (d.starved_ticks, d.late_chunks, d.index), default=None)
    return _whole(recordings, worst) if worst else None
