"""Small charts as text, so that a report needs no script, font or network.

The marks are an SVG that stretches to any width. The labels are HTML, which keeps its size.
"""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

Span = tuple[float, float]
Points = Iterable[tuple[float, float]]

_SIDE = 1000  # of the SVG's own coordinates


def span_of(values: Iterable[float]) -> Span:
    """A range that holds the finite values with a little room, and is never empty."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    room = max((max(finite) - min(finite)) * 0.06, abs(finite[0]) * 0.002) or 0.5
    return min(finite) - room, max(finite) + room


def round_ticks(span: Span, count: int = 6, whole: bool = False) -> list[float]:
    rough = (span[1] - span[0]) / count
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    step = max(step, 1) if whole else step
    return [i * step for i in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


class Chart:
    """Marks take data coordinates, and a CSS class for their look."""

    def __init__(self, x: Span, y: Span, height: int | None = 160) -> None:
        """Without a height in pixels, both axes have the same scale."""
        self._x, self._y = x, y
        ratio = (x[1] - x[0]) / (y[1] - y[0])
        self._size = f"height:{height}px" if height else f"aspect-ratio:{ratio:.3f}"
        self._marks: list[str] = []
        self._labels: list[str] = []
        self._titles = "", ""

    def axes(
        self,
        x_title: str,
        y_title: str,
        y_ticks: Sequence[tuple[float, str]] | None = None,
        whole_x: Span | None = None,
    ) -> None:
        """With `whole_x`, that part of the x axis has ticks, at whole numbers."""
        self._titles = x_title, y_title
        for x in round_ticks(whole_x or self._x, 5, bool(whole_x)):
            self.line([(x, self._y[0]), (x, self._y[1])], "grid")
            self.label(x, self._y[0], f"{x:g}", "below")
        for y, label in y_ticks or [(y, f"{y:.4g}") for y in round_ticks(self._y, 5)]:
            self.line([(self._x[0], y), (self._x[1], y)], "grid")
            self.label(self._x[0], y, label, "before")

    def line(self, points: Points, style: str) -> None:
        self._marks.append(f'<polyline class="{style}" points="{self._path(points)}"/>')

    def area(self, points: Points, style: str) -> None:
        self._marks.append(f'<polygon class="{style}" points="{self._path(points)}"/>')

    def box(self, x: Span, y: Span, style: str) -> None:
        self.area([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])], style)

    def dot(self, x: float, y: float, style: str) -> None:
        """A line of no length with round ends, since a circle would stretch."""
        self._marks.append(f'<path class="{style}" d="M{self._path([(x, y)])}h0"/>')

    def label(self, x: float, y: float, text: str, side: str) -> None:
        left, top = (100 * value / _SIDE for value in self._at(x, y))
        place = f"left:{left:.1f}%;top:{top:.1f}%"
        self._labels.append(f'<span class="{side}" style="{place}">{escape(text)}</span>')

    def html(self, description: str) -> Markup:
        x_title, y_title = map(escape, self._titles)
        return Markup(
            f'<figure><figcaption>{y_title}</figcaption><div style="{self._size}">'
            f'<svg viewBox="0 0 {_SIDE} {_SIDE}" preserveAspectRatio="none" role="img" '
            f'aria-label="{escape(description)}">{"".join(self._marks)}</svg>'
            f"{''.join(self._labels)}</div><p>{x_title}</p></figure>"
        )

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across = (x - self._x[0]) / (self._x[1] - self._x[0])
        return _SIDE * across, _SIDE * (self._y[1] - y) / (self._y[1] - self._y[0])

    def _path(self, points: Points) -> str:
        return " ".join("{:.0f},{:.0f}".format(*self._at(x, y)) for x, y in points)
