"""The report's charts of whole episodes. They know nothing about any one task."""

import numpy as np
from markupsafe import Markup

from smoothrl.core.protocols import Array
from smoothrl.core.timing import Timing
from smoothrl.monitoring.charts.chart import Chart, Span, number_ticks, span_of
from smoothrl.monitoring.charts.timeline import LANES, DrawnChunk, DrawnFrame, timeline
from smoothrl.records.episode import Episode

_MOST_POINTS = 300  # of one line, to keep the file small
_CM = 100  # in a metre
_FLATNESS = 0.54  # the view from above's height over its width, which matches the side view's


def timeline_of(episode: Episode, timing: Timing) -> Markup:
    """The chunks around the first frame that did not go to plan, or else the first chunks."""
    off_plan = [frame.seq for frame in episode.frames if frame.controller != "policy"]
    trouble_at = min(off_plan, default=0)
    before = sum(decision.frame < trouble_at for decision in episode.decisions)
    decisions = episode.decisions[max(0, before - LANES // 2) :][:LANES]
    chunks = [DrawnChunk(d.frame, len(d.reference), d.latency_ns) for d in decisions]
    first = chunks[0].frame
    last = min(len(episode.frames), chunks[-1].frame + timing.execution.stop)
    frames = [DrawnFrame(f.seq, f.controller, f.chunk) for f in episode.frames[first:last]]
    # Of a long chunk, only the start of the discarded rows is worth the room.
    right = min(max(chunk.frame + chunk.rows for chunk in chunks), last + 3 * timing.stride)
    return timeline(chunks, frames, timing, (first, max(right, last)), len(chunks), has_titles=True)


def commands(episodes: dict[str, Episode], dimension: int, name: str, control_hz: float) -> Markup:
    """One action dimension over time, for each episode by its style."""
    lines = {}
    for style, episode in episodes.items():
        line = [(frame.seq / control_hz, frame.executed[dimension]) for frame in episode.frames]
        lines[style] = _thin(np.array(line))
    points = np.vstack(list(lines.values()))
    chart = _with_axes(span_of(points[:, 0]), span_of(points[:, 1]), 160)
    for style, thinned in lines.items():
        chart.line(thinned, style)
    return chart.html(f"Executed action {dimension}", "seconds", name)


def approaches(episodes: dict[str, list[Episode]]) -> dict[str, tuple[Markup, Markup]]:
    """Paths to the goal from the side, and from above where each came nearest, on one scale."""
    paths = {name: _styled_paths(group) for name, group in episodes.items()}
    everything = [path for group in paths.values() for path, _ in group]
    if not everything:
        return {}
    points = np.vstack([*everything, np.zeros((1, 3))])
    across_m, along_m = np.abs([_nearest(path)[:2] for path in everything]).max(axis=0)
    farthest_m = max(across_m, along_m / _FLATNESS)
    reach_cm = max(1.0, 1.15 * _CM * farthest_m)
    figures = {}
    for name, group in paths.items():
        side = _with_axes(span_of(points[:, 0]), span_of(points[:, 2]), 180)
        top = _with_axes((-reach_cm, reach_cm), (-reach_cm * _FLATNESS, reach_cm * _FLATNESS), None)
        for path, style in group:
            side.line(_thin(path)[:, [0, 2]], style)
            x, y = _CM * _nearest(path)[:2]
            top.dot(x, y, style)
        side.dot(0, 0, "goal")
        top.dot(0, 0, "goal")
        figures[name] = (
            side.html(f"Paths, {name}", "x from the goal (m)", "z from the goal (m)"),
            top.html(f"Nearest points, {name}", "x from the goal (cm)", "y from the goal (cm)"),
        )
    return figures


def _with_axes(x: Span, y: Span, height: int | None) -> Chart:
    chart = Chart(x, y, height)
    chart.axes(number_ticks(x), number_ticks(y))
    return chart


def _styled_paths(episodes: list[Episode]) -> list[tuple[Array, str]]:
    """The offsets (N, 3) from the goal of each episode that has any."""
    paths = []
    for episode in episodes:
        offsets = [frame.goal_offset for frame in episode.frames if frame.goal_offset is not None]
        path = np.array(offsets, np.float32).reshape(-1, 3)
        path = path[np.isfinite(path).all(axis=1)]
        if len(path):
            paths.append((path, "hit" if episode.success else "miss"))
    return paths


def _nearest(path: Array) -> Array:
    """The point (3,) nearest to the goal on a path (N, 3), which may lie between two frames."""
    steps = np.diff(path, axis=0, append=path[-1:])
    along = -(path * steps).sum(axis=1) / np.maximum(np.square(steps).sum(axis=1), 1e-12)
    points = path + along.clip(0, 1)[:, None] * steps
    nearest: Array = points[np.square(points).sum(axis=1).argmin()]
    return nearest


def _thin(points: Array) -> Array:
    """Each stretch keeps its first point and its extremes, and the line keeps its end."""
    if len(points) <= _MOST_POINTS:
        return points
    kept = {len(points) - 1}
    for rows in np.array_split(np.arange(len(points)), _MOST_POINTS // 3):
        heights = points[rows, -1]
        kept |= {rows[0], rows[heights.argmin()], rows[heights.argmax()]}
    return points[sorted(kept)]
