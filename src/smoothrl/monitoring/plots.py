"""The report's figures. They know the episode record, and nothing about any one task."""

import math
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from smoothrl.core.episode import Episode
from smoothrl.core.episode_summary import EpisodeSummary
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import SECOND_NS, Timing
from smoothrl.monitoring.chart import Chart, span_of
from smoothrl.monitoring.summary import mean_with_interval

MAX_POINTS = 300  # of one line
TIMELINE_CHUNKS = 12


def learning_curve(
    summaries: Sequence[EpisodeSummary], window: int, warmup: int, summary: Message, of_return: bool
) -> Markup:
    """The moving average with its 95% band. For success, the two evaluations stand at its ends."""
    values = np.array([d.env_return if of_return else d.success for d in summaries], float)
    count = len(values)
    ends = np.unique(np.linspace(min(window, count, 10), count, MAX_POINTS).round().astype(int))
    points = [mean_with_interval(values[max(0, end - window) : end], not of_return) for end in ends]
    means, lows, highs = (list(zip(ends, line, strict=True)) for line in zip(*points, strict=True))
    y = span_of(value for _, value in lows + highs) if of_return else (0, 1.04)
    chart = Chart((-0.04 * count, 1.04 * count), y)
    chart.box((0, min(warmup, count)), y, "shade")
    percent = None if of_return else [(i / 5, f"{i * 20}%") for i in range(6)]
    chart.axes("training episode", "return" if of_return else "success", percent, whole_x=True)
    if warmup:
        chart.label(0.005 * count, y[0] + 0.95 * (y[1] - y[0]), "warm-up", "start")
    chart.area([*lows, *reversed(highs)], "band")
    chart.line(means, "curve")
    for name, x in (("base", -0.02 * count), ("final", 1.02 * count)):
        if summary[name]["trials"] and not of_return:
            chart.line([(x, end) for end in summary[name]["ci95"]], f"{name} bold")
            chart.dot(x, summary[name]["success"], f"{name} filled", 5)
    return chart.svg("Learning curve")


def timeline(episode: Episode, timing: Timing) -> Markup:
    """A bar for each chunk in its three regions, and under them who supplied each frame."""
    off_plan = [frame.seq for frame in episode.frames if frame.controller != "policy"]
    before = sum(d.frame < min(off_plan, default=0) for d in episode.decisions)
    decisions = episode.decisions[max(0, before - TIMELINE_CHUNKS // 2) :][:TIMELINE_CHUNKS]
    first = decisions[0].frame
    last = min(len(episode.frames), decisions[-1].frame + timing.execution.stop)
    right = max(d.frame + len(d.reference) for d in decisions)
    right = max(min(right, last + 3 * timing.stride), last)
    count = len(decisions)
    chart = Chart((first, right), (-0.7, count + 0.7), height=72 + 22 * count)
    lanes = [(count - i, str(d.frame)) for i, d in enumerate(decisions)]
    chart.axes("frame", "requested at frame", [*lanes, (0, "ran")], whole_x=True)
    for (lane, _), decision in zip(lanes, decisions, strict=True):
        rows = (0, timing.budget, timing.execution.stop, len(decision.reference))
        edges = [min(decision.frame + row, right) for row in rows]
        for i, region in enumerate(("committed", "execution", "discarded")):
            chart.box((edges[i], edges[i + 1]), (lane - 0.36, lane + 0.36), region)
        for frame in episode.frames[first:last]:
            if frame.chunk == decision.frame and frame.controller == "reserve":
                chart.box((frame.seq, frame.seq + 1), (lane - 0.36, lane + 0.36), "reserve")
        if decision.frame:  # the robot waits for the first
            arrival = decision.frame + decision.latency_ns * timing.control_hz / SECOND_NS
            chart.dot(min(arrival, right), lane, "arrival")
    for frame in episode.frames[first:last]:
        chart.box((frame.seq + 0.06, frame.seq + 0.94), (-0.36, 0.36), frame.controller)
    return chart.svg("Timeline of chunks")


def commands(episodes: dict[str, Episode], dimension: int, control_hz: float) -> Markup:
    """One action dimension over time, for each named episode."""
    lines = {
        name: _thin(np.array([(f.seq / control_hz, f.executed[dimension]) for f in episode.frames]))
        for name, episode in episodes.items()
    }
    points = np.vstack(list(lines.values()))
    chart = Chart(span_of(points[:, 0]), span_of(points[:, 1]), 440, 210)
    chart.axes("seconds", f"action {dimension}")
    for name, line in lines.items():
        chart.line(line, name)
    return chart.svg(f"Executed action {dimension}")


def approaches(episodes: dict[str, list[Episode]]) -> dict[str, tuple[Markup, Markup]]:
    """Paths to the goal from the side, and from above where each came nearest, on one scale."""
    paths = {
        name: [(path, episode.success) for episode in group if len(path := _path(episode))]
        for name, group in episodes.items()
    }
    everything = [path for group in paths.values() for path, _ in group]
    if not everything:
        return {}
    points = np.vstack([*everything, np.zeros((1, 3))])
    reach_cm = max(1.0, *(115 * np.abs(_nearest(path)[:2]).max() for path in everything))
    figures = {}
    for name, group in paths.items():
        side = Chart(span_of(points[:, 0]), span_of(points[:, 2]), 440, 250)
        side.axes("x from the goal (m)", "z from the goal (m)")
        top = Chart((-reach_cm, reach_cm), (-reach_cm * 0.54, reach_cm * 0.54), 440, 250)
        top.axes("x from the goal (cm)", "y from the goal (cm)")
        for path, success in group:
            style = "hit" if success else "miss"
            side.line(_thin(path)[:, ::2], style)
            x, y = 100 * _nearest(path)[:2]
            top.dot(x, float(np.clip(y, -reach_cm * 0.54, reach_cm * 0.54)), f"{style} filled")
        for chart in (side, top):
            chart.dot(0, 0, "goal", 5)
        figures[name] = side.svg(f"Paths, {name}"), top.svg(f"Nearest points, {name}")
    return figures


def _path(episode: Episode) -> Array:
    offsets = [frame.goal_offset for frame in episode.frames if frame.goal_offset is not None]
    path = np.array(offsets, np.float32).reshape(-1, 3)
    finite: Array = path[np.isfinite(path).all(axis=1)]
    return finite


def _nearest(path: Array) -> Array:
    """The point (3,) nearest to the goal on a path (N, 3), which may lie between two frames."""
    steps = np.diff(path, axis=0, append=path[-1:])
    along = -(path * steps).sum(axis=1) / np.maximum(np.square(steps).sum(axis=1), 1e-12)
    points = path + along.clip(0, 1)[:, None] * steps
    nearest: Array = points[np.square(points).sum(axis=1).argmin()]
    return nearest


def _thin(points: Array) -> Array:
    return points[:: math.ceil(len(points) / MAX_POINTS)]
