"""report.html: one file that tells how a run went."""

import contextlib
from pathlib import Path

import jinja2
import numpy as np
from markupsafe import Markup

from smoothrl.config import secrets, settings
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis import attention
from smoothrl.monitoring.analysis.summary import (
    by_task,
    moving_average,
)
from smoothrl.monitoring.charts.learning import learning_curve
from smoothrl.monitoring.charts.panels import action_name
from smoothrl.monitoring.charts.trials import approaches, commands, timeline_of
from smoothrl.records.assignment import pairs_set
from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.run.pairs import Summaries, measured_trials, reader, whole_pairs
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

_TRIALS_DRAWN = 40  # of each policy; more paths would hide each other
_DIMENSIONS_DRAWN = 8  # of the action: an arm and its gripper


def render_report(run: RunFolder, config: Config, summary: Message) -> str:
    training = [ended for ended in run.training.summaries() if ended.is_trial]
    has_success = config.train.reward == "success" or any(ended.is_judged for ended in training)
    spec = run.spec()
    scheduled = _least_punctual(run.training if len(run.training) else run.evaluation(0))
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
        verdict=summary.get("verdict"),
        is_wall=config.timing.clock == "wall" or any(ended.is_wall for ended in training),
        has_success=has_success,
        scheduled=scheduled,
        timeline=timeline_of(scheduled, config.timing.frames) if scheduled else None,
        **_learning_curves(config, summary, training, has_success),
        **_before_and_after(run, config, summary, training),
    )


def _learning_curves(
    config: Config, summary: Message, training: list[EpisodeSummary], has_success: bool
) -> Message:
    """The template's variables: a curve for each measure, and one for each task."""
    judged = [ended for ended in training if ended.has_outcome]

    def evaluation(name: str, task: str | None) -> Message | None:
        result = summary[name] if task is None else summary[name].get("tasks", {}).get(task)
        return result if result and result["trials"] else None

    def chart(trials: list[EpisodeSummary], by_success: bool, task: str | None = None) -> Markup:
        curve = moving_average(trials, by_success)
        base = evaluation("base", task)
        final = evaluation("final", task) if summary["final"]["version"] else None
        warmup = config.train.warmup_episodes
        return learning_curve(curve, base, final, warmup, x_title="training episode")

    curves = []
    if judged and has_success:
        curves.append(chart(judged, by_success=True))
    if judged and config.train.reward == "env":
        curves.append(chart(judged, by_success=False))
    task_curves = {task: chart(own, has_success, task) for task, own in by_task(judged).items()}
    window = moving_average(judged, has_success).window
    return {"curves": curves, "task_curves": task_curves, "window": window}


def _before_and_after(
    run: RunFolder, config: Config, summary: Message, training: list[EpisodeSummary]
) -> Message:
    """The template's variables: episodes of the base and of the final head, and their charts."""
    version = summary["final"]["version"]
    sets = {"base": run.evaluation(0), "final": run.evaluation(version)}
    rows: dict[str, Summaries] = {name: each.summaries() for name, each in sets.items()}
    blind = run.recordings(pairs_set(version, is_sim=False))
    if whole_pairs(blind.summaries()):
        sets = {"base": blind, "final": blind}
        rows["base"], rows["final"] = measured_trials(reader(run), version)
    trials = {name: _read(recordings, rows[name]) for name, recordings in sets.items()}
    are_trials = bool(version) and all(trials.values())
    if not are_trials and summary["status"] != "relearned":
        # The next best comparison: the start of training, and its end.
        warmup = config.train.warmup_episodes
        trials = {
            "base": _read(run.training, training[: warmup or len(training) // 10]),
            "final": _read(run.training, training[warmup:][-_TRIALS_DRAWN:]),
        }
    trials = {name: episodes for name, episodes in trials.items() if episodes}
    example = _example(trials, are_trials)
    return {
        "trials": trials,
        "are_trials": are_trials,
        "approaches": approaches(trials),
        "example": example,
        "looks": _looks(run, sets["final"] if are_trials else run.training, example.get("final")),
        "commands": _command_charts(run, example, config.timing.control_hz),
    }


def _command_charts(run: RunFolder, example: dict[str, Episode], control_hz: float) -> list[Markup]:
    """The dimensions that the head corrects come first."""
    if not example:
        return []
    size = len(next(iter(example.values())).frames[0].executed)
    spec = run.spec()
    bound = np.resize(spec.residual_bound if spec else 1, size)
    dimensions = np.argsort(bound == 0, kind="stable")[:_DIMENSIONS_DRAWN]
    declared = run.declared()
    return [commands(example, i, action_name(declared, i), control_hz) for i in dimensions]


def _looks(
    run: RunFolder, recordings: Recordings, episode: Episode | None
) -> dict[str, list[attention.Moment]]:
    """Where the head's encoder looks in that episode, if it has one."""
    encoder = attention.encoder_of(run, episode.version) if episode else None
    if episode and encoder:
        with contextlib.suppress(InputError):
            seen = recordings.read(episode.index, observations=False, reduced=True)
            return attention.moments(seen, encoder)
    return {}


def _read(recordings: Recordings, summaries: Summaries) -> list[Episode]:
    drawn = [summary for summary in summaries if summary.is_trial][:_TRIALS_DRAWN]
    episodes = [_whole(recordings, summary) for summary in drawn]
    return [episode for episode in episodes if episode]


def _whole(recordings: Recordings, summary: EpisodeSummary) -> Episode | None:
    with contextlib.suppress(InputError):
        episode = recordings.read(summary.index, observations=False)
        if not episode.damage:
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
