"""The report's figures. They know the episode record, and nothing about any one task."""

import math
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import SECOND_NS, Timing
from smoothrl.monitoring.report.chart import Chart, span_of
from smoothrl.records.episode import Episode

MAX_POINTS = 300  # of one line
TIMELINE_CHUNKS = 12


def learning_curve(
    points: Sequence[Sequence[float]], warmup: int, summary: Message, by_success: bool
) -> Markup:
    """Training's moving average, the base's evaluation as a line, and the final one apart."""
    means, lows, highs = ([(point[0], point[i]) for point in points] for i in (1, 2, 3))
    measure, last = "success" if by_success else "return", max(1, points[-1][0])
    base, final = summary["base"], summary["final"]
    levels = [result[measure] for result in (base, final) if result["trials"]]
    y = (0, 1) if by_success else span_of([*levels, *(value for _, value in lows + highs)])
    has_final = final["trials"] and final["version"]
    chart = Chart(x := (0, (1.2 if has_final else 1) * last), y, 240)
    chart.box((0, min(warmup, last)), y, "shade")
    percent = [(i / 5, f"{i * 20}%") for i in range(6)] if by_success else None
    chart.axes("training episode", measure, percent, whole_x=(0, last))
    if base["trials"]:
        if by_success:
            chart.box(x, base["ci95"], "base")
        chart.line([(end, base[measure]) for end in x], "base bold")
    chart.area([*lows, *reversed(highs)], "band")
    chart.line(means, "curve")
    if has_final:
        chart.line([(1.04 * last, end) for end in y], "change")
        chart.label(1.14 * last, y[0], "final", "below")
        chart.line([(1.14 * last, end) for end in final["ci95"]] * by_success, "final bold")
        chart.dot(1.14 * last, final[measure], "final")
    return chart.html("Learning curve")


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
    chart = Chart((first, right), (-0.7, count + 0.7), 22 * (count + 1))
    lanes = [(count - i, str(d.frame)) for i, d in enumerate(decisions)]
    chart.axes("frame", "requested at frame", [*lanes, (0, "ran")], whole_x=(first, right))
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
    return chart.html("Timeline of chunks")


def commands(episodes: dict[str, Episode], dimension: int, name: str, control_hz: float) -> Markup:
    """One action dimension over time, for each named episode."""
    lines = {
        style: _thin(
            np.array([(f.seq / control_hz, f.executed[dimension]) for f in episode.frames])
        )
        for style, episode in episodes.items()
    }
    points = np.vstack(list(lines.values()))
    chart = Chart(span_of(points[:, 0]), span_of(points[:, 1]))
    chart.axes("seconds", name)
    for style, line in lines.items():
        chart.line(line, style)
    return chart.html(f"Executed action {dimension}")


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
        side = Chart(span_of(points[:, 0]), span_of(points[:, 2]), 180)
        side.axes("x from the goal (m)", "z from the goal (m)")
        top = Chart((-reach_cm, reach_cm), (-reach_cm * 0.54, reach_cm * 0.54), None)
        top.axes("x from the goal (cm)", "y from the goal (cm)")
        for path, success in group:
            style = "hit" if success else "miss"
            side.line(_thin(path)[:, ::2], style)
            x, y = 100 * _nearest(path)[:2]
            top.dot(x, float(np.clip(y, -reach_cm * 0.54, reach_cm * 0.54)), style)
        for chart in (side, top):
            chart.dot(0, 0, "goal")
        figures[name] = side.html(f"Paths, {name}"), top.html(f"Nearest points, {name}")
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
