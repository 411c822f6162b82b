"""A run's metrics, for Prometheus and TensorBoard alike."""

from collections.abc import Mapping

from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.run_stats import UPDATE_FIGURES
from smoothrl.transport.prometheus import Metric

# Each metric's name, the key of its figure, and its help text.
_COUNTERS = {
    "episodes": ("episodes", "Episodes that ran to their end."),
    "ticks": ("ticks", "Frames."),
    "missed_ticks": ("missed_ticks", "Frames more than a period late."),
    "starved_ticks": ("starved_ticks", "Frames with no row to run."),
    "late_chunks": ("late_chunks", "Chunks that overran the budget."),
    "clipped_commands": ("clipped_ticks", "Commands that the safety filter or the driver changed."),
    "intervention_ticks": ("human_ticks", "Frames that a person steered."),
    "fallback_ticks": ("fallback_ticks", "Frames that the local policy had alone."),
    "late_picture_ticks": ("late_picture_ticks", "Frames at which the head had an older picture."),
    "missing_picture_ticks": ("missing_picture_ticks", "Frames at which that was too old to use."),
    "stale_episodes": ("stale_episodes", "Episodes too old for PPO to learn from."),
}
_GAUGES = {
    "queue_depth": ("backlog", "Episodes that wait for the learner."),
    "batch_size": ("batch_size", "The mean size of the batch that a request was in."),
    "collection_frames_per_second": ("frames_per_sec", "Of all robots together."),
    "updates_per_second": ("updates_per_sec", "The learner's."),
    "learner_idle_ratio": ("learner_idle", "The share of the time with nothing to learn from."),
    "replay_size": ("replay", "Transitions."),
    "staleness_versions": ("staleness", "How far an episode's head is behind the newest."),
    "success_ratio": ("success", "Of recent episodes."),
    "mean_return": ("return", "Of recent episodes."),
    "critic_loss": ("critic_loss", "In the latest update."),
    "actor_loss": ("actor_loss", "In the latest update."),
    "mean_value": ("value", "The critics' value of the states in replay."),
    "correction_ratio": ("correction", "The mean size of a correction, as a share of the bound."),
    "corrections_at_bound_ratio": ("at_bound", "The share of frames with one at its bound."),
}
_DURATIONS = {
    "inference_seconds": ("inference_ms", "From a request to its answer, as the robot sees it."),
    "step_seconds": ("step_ms", "The time that the environment's step takes."),
    "tick_lateness_seconds": ("lateness_ms", "How long after its deadline a command is sent."),
}
_AT_THE_START: Message = {"learner_idle": 1} | dict.fromkeys(("success", "return", *UPDATE_FIGURES))


def metrics(counts: Mapping[str, int], figures: Message | None) -> list[Metric]:
    """Counters are of this process's life, and the rest of recent episodes."""
    recent = figures or _AT_THE_START

    def seconds(key: str) -> dict[str, float]:
        names = {"0.5": "p50", "0.99": "p99"} if figures else {}
        return {quantile: recent[key][name] / 1000 for quantile, name in names.items()}

    return [
        *(Metric(f"{name}_total", text, counts[key]) for name, (key, text) in _COUNTERS.items()),
        *(Metric(name, text, recent.get(key, 0)) for name, (key, text) in _GAUGES.items()),
        *(Metric(name, text, seconds(key)) for name, (key, text) in _DURATIONS.items()),
    ]
