"""The episode viewer's charts, for one episode or two. A quantity has the same axes in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from smoothrl.core.protocols import Array
from smoothrl.monitoring.charts.chart import (
    Chart,
    Span,
    count_ticks,
    number_ticks,
    percent_ticks,
    span_of,
)
from smoothrl.monitoring.charts.panels import (
    Critic,
    Panel,
    Reading,
    action_panels,
    outcome_panels,
    state_panels,
)
from smoothrl.records.episode import Episode

_CONTROLLERS = {
    "policy": "policy",
    "reserve": "reserve ran",
    "hold": "held",
    "human": "person",
    "fallback": "local policy",
}
_ACTION_LEGEND = {
    "executed": "executed",
    "reference": "the base's",
    "proposed": "proposed, where it was then changed",
    "passed": "candidates passed over",
}


@dataclass(frozen=True)
class Cell:
    """One episode's chart of one quantity. The chart is empty if there is nothing to draw."""

    episode: int  # its place among those that are open
    name: str
    reading: Reading
    chart: str = ""
    is_share: bool = False


@dataclass(frozen=True)
class Group:
    """The cells under one heading, a row of episodes at a time."""

    title: str
    legend: dict[str, str]  # by style
    cells: list[Cell]


class SideBySide:
    """`ranges` has each quantity's least and greatest value so far, and grows with these episodes.

    A page passes them back, so that the next episode that it opens has the same axes.
    """

    def __init__(self, episodes: Sequence[Episode], ranges: dict[str, Span]) -> None:
        self._episodes = episodes
        self.ranges = dict(ranges)
        lengths = [len(episode.frames) for episode in episodes]
        self.frames = max(self._widen("frames", lengths))  # where the x axis ends

    def groups(self, critics: Sequence[Critic], bound: Array) -> list[Group]:
        outcomes = [
            {panel.name: panel for panel in outcome_panels(episode, critic, bound)}
            for episode, critic in zip(self._episodes, critics, strict=True)
        ]
        actions = [_numbered("action", action_panels(episode)) for episode in self._episodes]
        states = [_numbered("state", state_panels(episode)) for episode in self._episodes]
        groups = [
            self._in_control(),
            Group("Outcome", {}, self._cells(outcomes)),
            Group("Actions", _ACTION_LEGEND, self._cells(actions)),
            Group("State", {}, self._cells(states)),
        ]
        return [group for group in groups if group.cells]

    def _in_control(self) -> Group:
        legend: dict[str, str] = {}
        cells = []
        for place, episode in enumerate(self._episodes):
            chart = Chart((0, self.frames), (0, 1), 16)
            starts = []
            names = []
            for controller, stretch in groupby(episode.frames, lambda frame: frame.controller):
                seqs = [frame.seq for frame in stretch]
                chart.box((seqs[0], seqs[-1] + 1), chart.y, controller)
                legend[controller] = _CONTROLLERS.get(controller, controller)
                starts.append(seqs[0])
                names.append(legend[controller])
            reading = Reading("{}", [*starts, len(episode.frames)], [[*names, "it has ended"]])
            cells.append(Cell(place, "", reading, chart.html("In control")))
        return Group("In control", legend, cells)

    def _cells(self, by_episode: list[dict[str, Panel]]) -> list[Cell]:
        cells = []
        quantities = {key: panel for panels in by_episode for key, panel in panels.items()}
        for key, example in quantities.items():
            row = [panels.get(key, Panel(example.name, Reading("none"))) for panels in by_episode]
            y = self._y_axis(key, row)
            cells += [self._cell(place, panel, y) for place, panel in enumerate(row)]
        return cells

    def _y_axis(self, key: str, row: list[Panel]) -> Span:
        if spans := [panel.share_span for panel in row if panel.share_span]:
            return max(spans)
        ends = []
        for panel in row:
            values = panel.values()
            if len(values):
                ends += [float(values.min()), float(values.max())]
        return span_of(self._widen(key, ends) if ends else ())

    def _widen(self, key: str, values: Sequence[float]) -> Span:
        known = [*values, *self.ranges.get(key, ())]
        self.ranges[key] = min(known), max(known)
        return self.ranges[key]

    def _cell(self, place: int, panel: Panel, y: Span) -> Cell:
        if not len(panel.values()):
            return Cell(place, panel.name, panel.reading)
        is_share = panel.share_span is not None
        chart = Chart((0, self.frames), y, 92)
        chart.axes(count_ticks(chart.x, 4), percent_ticks(y, 4) if is_share else number_ticks(y, 4))
        for style, points in panel.lines:
            chart.line(points, style)
        for style, points in panel.dots:
            for frame, value in points:
                chart.dot(frame, value, style)
        return Cell(place, panel.name, panel.reading, chart.html(panel.name), is_share)


def _numbered(kind: str, panels: list[Panel]) -> dict[str, Panel]:
    """Two dimensions may have the same name."""
    return {f"{kind} {i}": panel for i, panel in enumerate(panels)}
