"""Small SVG charts as text, so that a report needs no script, font or network."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

Span = tuple[float, float]
Points = Iterable[tuple[float, float]]

_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 16, 10, 40


def span_of(values: Iterable[float]) -> Span:
    """A range that holds the finite values with a little room, and is never empty."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    room = (max(finite) - min(finite)) * 0.06 or 0.5
    return min(finite) - room, max(finite) + room


def round_ticks(span: Span, count: int = 6, whole: bool = False) -> list[float]:
    rough = (span[1] - span[0]) / count
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    step = max(step, 1) if whole else step
    return [i * step for i in range(math.ceil(span[0] / step), math.floor(span[1] / step) + 1)]


class Chart:
    """Marks take data coordinates, and a CSS class for their look."""

    def __init__(self, x: Span, y: Span, width: int = 900, height: int = 300) -> None:
        self._x, self._y = x, y
        self._width, self._height = width, height
        self._parts: list[str] = []

    def axes(
        self,
        x_title: str,
        y_title: str,
        y_ticks: Sequence[tuple[float, str]] | None = None,
        whole_x: bool = False,
    ) -> None:
        for x in round_ticks(self._x, max(4, self._width // 90), whole_x):
            self.line([(x, self._y[0]), (x, self._y[1])], "grid")
            self._text(self._at(x, 0)[0], self._height - _BOTTOM + 15, f"{x:g}", "middle")
        for y, label in y_ticks or [(y, f"{y:g}") for y in round_ticks(self._y)]:
            self.line([(self._x[0], y), (self._x[1], y)], "grid")
            self._text(_LEFT - 6, self._at(0, y)[1] + 4, label, "end")
        self._text((_LEFT + self._width - _RIGHT) / 2, self._height - 6, x_title, "middle")
        middle = (_TOP + self._height - _BOTTOM) / 2
        self._text(-middle, 12, y_title, "middle", ' transform="rotate(-90)"')

    def line(self, points: Points, style: str) -> None:
        self._parts.append(f'<polyline class="{style}" points="{self._path(points)}"/>')

    def area(self, points: Points, style: str) -> None:
        self._parts.append(f'<polygon class="{style}" points="{self._path(points)}"/>')

    def box(self, x: Span, y: Span, style: str) -> None:
        self.area([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])], style)

    def dot(self, x: float, y: float, style: str, radius: float = 3.5) -> None:
        left, top = self._at(x, y)
        self._parts.append(f'<circle class="{style}" cx="{left:.1f}" cy="{top:.1f}" r="{radius}"/>')

    def label(self, x: float, y: float, text: str, anchor: str = "middle") -> None:
        self._text(*self._at(x, y), text, anchor)

    def svg(self, description: str) -> Markup:
        return Markup(
            f'<svg viewBox="0 0 {self._width} {self._height}" role="img" '
            f'aria-label="{escape(description)}">{"".join(self._parts)}</svg>'
        )

    def _at(self, x: float, y: float) -> tuple[float, float]:
        across = (x - self._x[0]) / (self._x[1] - self._x[0])
        down = (self._y[1] - y) / (self._y[1] - self._y[0])
        width, height = self._width - _LEFT - _RIGHT, self._height - _TOP - _BOTTOM
        return _LEFT + across * width, _TOP + down * height

    def _path(self, points: Points) -> str:
        return " ".join("{:.1f},{:.1f}".format(*self._at(x, y)) for x, y in points)

    def _text(self, left: float, top: float, text: str, anchor: str, extra: str = "") -> None:
        place = f'x="{left:.1f}" y="{top:.1f}" text-anchor="{anchor}"'
        self._parts.append(f"<text {place}{extra}>{escape(text)}</text>")
