"""The scheduler at work: a lane for each chunk, and under them who supplied each frame."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from smoothrl.core.timing import SECOND_NS, Timing
from smoothrl.monitoring.charts.chart import Chart, Span, count_ticks

LANES = 12  # the most chunks that are drawn

_LANE_PX = 18  # a line of text
_HALF_BAR = 0.38  # of a lane, which leaves a gap between two bars
_ROUNDING = 1e-6  # frames; a chunk that takes exactly its budget is on time


@dataclass(frozen=True)
class DrawnChunk:
    """What the timeline needs of a decision."""

    frame: int  # at which it was requested
    rows: int
    latency_ns: int


@dataclass(frozen=True)
class DrawnFrame:
    """What the timeline needs of a frame."""

    seq: int
    controller: str
    chunk: int | None  # the frame at which the chunk that supplied it was requested


def timeline(
    chunks: Sequence[DrawnChunk],
    frames: Sequence[DrawnFrame],
    timing: Timing,
    x: Span,
    lanes: int = LANES,
    has_titles: bool = False,
) -> Markup:
    """Lanes are filled from the top, and lane 0 is what ran. `x` grows to the last arrival."""
    arrivals = [_arrival(chunk, timing) or 0 for chunk in chunks]
    x = (x[0], max([x[1], *arrivals]))
    chart = Chart(x, (-0.7, lanes + 0.7), _LANE_PX * (lanes + 1))
    labels = [(lanes - i, str(chunk.frame)) for i, chunk in enumerate(chunks)]
    chart.axes(count_ticks(x), [*labels, (0, "ran")])
    for i, chunk in enumerate(chunks):
        _draw_chunk(chart, lanes - i, chunk, frames, timing)
    for frame in frames:
        chart.box((frame.seq + 0.06, frame.seq + 0.94), (-_HALF_BAR, _HALF_BAR), frame.controller)
    if has_titles:
        return chart.html("Timeline of chunks", "frame", "requested at frame")
    return chart.html("Timeline of chunks")


def _draw_chunk(
    chart: Chart, lane: int, chunk: DrawnChunk, frames: Sequence[DrawnFrame], timing: Timing
) -> None:
    """Its three regions, the rows of its reserve that ran, and a dot where it arrived."""
    bar = (lane - _HALF_BAR, lane + _HALF_BAR)
    starts_at = chunk.frame + timing.budget
    stops_at = chunk.frame + timing.execution.stop
    chart.box((chunk.frame, starts_at), bar, "committed")
    chart.box((starts_at, stops_at), bar, "execution")
    chart.box((stops_at, chunk.frame + chunk.rows), bar, "discarded")
    for frame in frames:
        if frame.chunk == chunk.frame and frame.controller == "reserve":
            chart.box((frame.seq, frame.seq + 1), bar, "reserve")
    arrival = _arrival(chunk, timing)
    if arrival is not None and arrival >= chart.x[0]:
        style = "late" if arrival > starts_at + _ROUNDING else "arrival"
        chart.dot(arrival, lane, style)


def _arrival(chunk: DrawnChunk, timing: Timing) -> float | None:
    """In frames. None for a chunk that the robot waited for at rest."""
    if chunk.frame == 0 or timing.budget == 0:
        return None
    return chunk.frame + chunk.latency_ns * timing.control_hz / SECOND_NS
