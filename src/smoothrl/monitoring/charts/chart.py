"""Charts as text, so that a report needs no script, font or network.

The marks are an SVG that stretches to any width. The labels are HTML, which keeps its size.
dashboard/page/chart.css lays them out, and palette.css colours them.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

Span = tuple[float, float]
Ticks = Sequence[tuple[float, str]]  # each a value and its label

_SIDE = 2000  # of the SVG's own coordinates, which are whole numbers: finer than a screen's pixels
_MARGIN = 0.06  # of a span, left free at each end
_LEAST_MARGIN = 0.002  # of the values' size, so that ticks differ within four digits


def span_of(values: Iterable[float]) -> Span:
    """A range that holds the finite values with a little room, and is never empty."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    room = max((high - low) * _MARGIN, abs(low) * _LEAST_MARGIN) or 0.5
    return low - room, high + room


def round_ticks(span: Span, count: int = 6, whole: bool = False) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, which cut the span into at most `count`."""
    rough = (span[1] - span[0]) / count
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    if whole:
        step = max(step, 1)
    return [i * step for i in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


def number_ticks(span: Span, count: int = 5) -> Ticks:
    return [(value, f"{value:.4g}") for value in round_ticks(span, count)]


def percent_ticks(span: Span, count: int = 5) -> Ticks:
    return [(value, f"{100 * value:.4g}%") for value in round_ticks(span, count)]


def count_ticks(span: Span, count: int = 5) -> Ticks:
    """For episodes and frames. Long numbers get fewer ticks, so that they fit on a phone."""
    if span[1] >= 10_000:
        count = min(count, 3)
    return [(value, f"{value:,.0f}") for value in round_ticks(span, count, whole=True)]


class Chart:
    """Marks take data coordinates, and a CSS class for their look. Points are (N, 2)."""

    def __init__(self, x: Span, y: Span, height: int | None = 160) -> None:
        """Without a height in pixels, both axes have the same scale."""
        self.x = x
        self.y = y
        self._height = height
        self._marks: list[str] = []
        self._labels: list[str] = []

    def axes(self, x_ticks: Ticks, y_ticks: Ticks) -> None:
        for x, text in x_ticks:
            self.vertical(x, "grid")
            self.label(x, self.y[0], text, "below")
        for y, text in y_ticks:
            self.horizontal(y, "grid")
            self.label(self.x[0], y, text, "before")

    def line(self, points: ArrayLike, style: str, tooltip: str = "") -> None:
        title = f"<title>{escape(tooltip)}</title>" if tooltip else ""
        path = self._path(points)
        self._marks.append(f'<polyline class="{escape(style)}" points="{path}">{title}</polyline>')

    def horizontal(self, y: float, style: str) -> None:
        self.line([(x, y) for x in self.x], style)

    def vertical(self, x: float, style: str) -> None:
        self.line([(x, y) for y in self.y], style)

    def area(self, points: ArrayLike, style: str) -> None:
        path = self._path(points)
        self._marks.append(f'<polygon class="{escape(style)}" points="{path}"></polygon>')

    def box(self, x: Span, y: Span, style: str) -> None:
        """The part of it that lies within the x axis."""
        left = max(x[0], self.x[0])
        right = min(x[1], self.x[1])
        if left < right:
            self.area([(left, y[0]), (right, y[0]), (right, y[1]), (left, y[1])], style)

    def dot(self, x: float, y: float, style: str) -> None:
        """A line of no length with round ends, since a circle would stretch."""
        if place := self._path([(x, y)]):
            self._marks.append(f'<path class="{escape(style)}" d="M{place}h0"></path>')

    def label(self, x: float, y: float, text: str, side: str) -> None:
        left = (x - self.x[0]) / (self.x[1] - self.x[0])
        top = (self.y[1] - y) / (self.y[1] - self.y[0])
        place = f"left:{left:.1%};top:{top:.1%}"
        self._labels.append(f'<span class="{side}" style="{place}">{escape(text)}</span>')

    def html(self, description: str, x_title: str = "", y_title: str = "") -> Markup:
        """The description is for screen readers."""
        ratio = (self.x[1] - self.x[0]) / (self.y[1] - self.y[0])
        size = f"height:{self._height}px" if self._height else f"aspect-ratio:{ratio:.3f}"
        above = f"<figcaption>{escape(y_title)}</figcaption>" if y_title else ""
        below = f"<p>{escape(x_title)}</p>" if x_title else ""
        return Markup(
            f'<figure class="chart">{above}<div style="{size}">'
            f'<svg viewBox="0 0 {_SIDE} {_SIDE}" preserveAspectRatio="none" role="img" '
            f'aria-label="{escape(description)}">{"".join(self._marks)}</svg>'
            f"{''.join(self._labels)}</div>{below}</figure>"
        )

    def _path(self, points: ArrayLike) -> str:
        """In the SVG's coordinates, which start at the top left. What is not finite is left out."""
        data = np.asarray(points, float).reshape(-1, 2)
        data = data[np.isfinite(data).all(axis=1)]
        top_left = np.array([self.x[0], self.y[1]])
        bottom_right = np.array([self.x[1], self.y[0]])
        placed = np.rint(_SIDE * (data - top_left) / (bottom_right - top_left)).astype(int)
        return " ".join(f"{x},{y}" for x, y in placed.tolist())
