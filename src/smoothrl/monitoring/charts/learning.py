"""Charts with an episode's number along the x axis."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.summary import Curve
from smoothrl.monitoring.charts.chart import (
    Chart,
    Span,
    Ticks,
    count_ticks,
    number_ticks,
    percent_ticks,
    span_of,
)

_LEAST_EPISODES = 5  # that an x axis spans, so that a run's first ones do not fill it

# The final evaluation has a lane to the right of training. These are multiples of training's width.
_LANE_START = 1.04
_LANE_MIDDLE = 1.15
_LANE_END = 1.2
_WIDE_LABEL = 10_000  # from which the last tick would touch the lane's own label on a phone


def learning_curve(
    curve: Curve,
    base: Message | None,
    final: Message | None,
    warmup: int,
    planned: int = 0,
    awaits_final: bool = False,
    x_title: str = "",
) -> Markup:
    """Training's moving average, the base's evaluation as a line, and the final one apart.

    `base` and `final` are from `summarise_trials`. A live run keeps room for what is to come:
    its `planned` episodes, and with `awaits_final` that evaluation.
    """
    measure = "success" if curve.by_success else "return"
    lows = [(point.episode, point.low) for point in curve.points]
    highs = [(point.episode, point.high) for point in curve.points]
    levels = [result[measure] for result in (base, final) if result]
    y, y_ticks = _score_axis(curve.by_success, levels + [value for _, value in lows + highs])
    last = max(_LEAST_EPISODES, planned - 1, *(point.episode for point in curve.points))
    has_lane = awaits_final or final is not None
    chart = Chart((0, _LANE_END * last if has_lane else last), y, 220)
    chart.box((0, min(warmup - 0.5, last)), y, "shade")
    last_tick = 0.9 * last if has_lane and last >= _WIDE_LABEL else last
    chart.axes(count_ticks((0, last_tick)), y_ticks)
    if base:
        if curve.by_success:
            chart.box(chart.x, base["ci95"], "base")
        chart.horizontal(base[measure], "base bold")
    chart.area([*lows, *reversed(highs)], "band")
    _draw_changes(chart, curve)
    chart.line(_means(curve), "curve")
    if has_lane:
        chart.vertical(_LANE_START * last, "change")
        chart.label(_LANE_MIDDLE * last, y[0], "final", "below")
    if final:
        if curve.by_success:
            chart.line([(_LANE_MIDDLE * last, end) for end in final["ci95"]], "final bold")
        chart.dot(_LANE_MIDDLE * last, final[measure], "final")
    return chart.html("Learning curve", x_title, measure if x_title else "")


def compared_curves(curves: Mapping[str, Curve], by_success: bool) -> Markup:
    """The moving averages of several runs, each by its style."""
    points = [point for curve in curves.values() for point in curve.points]
    y, y_ticks = _score_axis(by_success, [point.mean for point in points])
    chart = Chart(_episode_axis(0, max(point.episode for point in points)), y, 280)
    chart.axes(count_ticks(chart.x), y_ticks)
    for style, curve in curves.items():
        chart.line(_means(curve), style)
    return chart.html("Learning curves")


def metric(name: str, points: Sequence[tuple[int, float]], is_share: bool) -> Markup:
    """One of the learner's figures."""
    values = [value for _, value in points]
    y = (0, max(0.1, 1.1 * max(values))) if is_share else span_of(values)
    chart = Chart(_episode_axis(points[0][0], points[-1][0]), y, 100)
    chart.axes(count_ticks(chart.x, 4), percent_ticks(y, 4) if is_share else number_ticks(y, 4))
    chart.line(points, "plain")
    return chart.html(name)


def latency(rows: Sequence[tuple[int, float, float]], budget_ms: float) -> Markup:
    """A row is an episode's number, and its inference's p50 and p99 in ms."""
    top_ms = 1.12 * max(budget_ms, 0.1, *(p99 for _, _, p99 in rows))
    chart = Chart(_episode_axis(rows[0][0], rows[-1][0]), (0, top_ms), 200)
    chart.axes(count_ticks(chart.x), number_ticks(chart.y))
    if budget_ms:
        chart.horizontal(budget_ms, "budget")
    chart.line([(episode, p99) for episode, _, p99 in rows], "tail")
    chart.line([(episode, p50) for episode, p50, _ in rows], "curve")
    return chart.html("Inference against the budget")


def _draw_changes(chart: Chart, curve: Curve) -> None:
    """A new version is a notch, and a step back is a line of the full height."""
    bottom, top = chart.y
    notch = bottom + 0.03 * (top - bottom)
    for change in curve.changes:
        style, end = ("back", top) if change.is_back else ("change", notch)
        tooltip = f"version {change.version}"
        chart.line([(change.episode, bottom), (change.episode, end)], style, tooltip)


def _means(curve: Curve) -> list[tuple[int, float]]:
    return [(point.episode, point.mean) for point in curve.points]


def _episode_axis(first: int, last: int) -> Span:
    return first, max(first + _LEAST_EPISODES, last)


def _score_axis(by_success: bool, returns: list[float]) -> tuple[Span, Ticks]:
    if by_success:
        return (0, 1), percent_ticks((0, 1))
    span = span_of(returns)
    return span, number_ticks(span)
