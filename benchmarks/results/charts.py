"""The page's pictures, as SVG files that stand alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from smoothrl.monitoring.analysis.summary import wilson_interval
from smoothrl.monitoring.charts.chart import round_ticks

WINDOW = 25

_COLOURS = ("#2b72d9", "#d9822b", "#2f9e6e", "#8e5bd0")
_STYLE = (
    "svg{background:#fff;font:12px sans-serif}text{fill:#445}.grid{stroke:#e2e6ec;stroke-width:1}"
    "polyline{fill:none;stroke-width:2}polygon{opacity:.15}"
) + "".join(
    f"polyline.c{i}{{stroke:{c}}}polygon.c{i},circle.c{i}{{fill:{c}}}"
    for i, c in enumerate(_COLOURS)
)

# x, and the successes and trials there.
Counts = Sequence[tuple[float, int, int]]


def moving(outcomes: Sequence[str]) -> Counts:
    """The last WINDOW episodes of all seeds together."""
    table = np.array([list(text[: min(map(len, outcomes))]) for text in outcomes], int)
    ends = range(WINDOW, table.shape[1] + 1, 5)
    return [(end, int(table[:, end - WINDOW : end].sum()), WINDOW * len(table)) for end in ends]


def plot(lines: Mapping[str, Counts], x_title: str, y_title: str, dots: bool = False) -> str:
    """Success rates with their 95% bands."""
    last = max(counts[-1][0] for counts in lines.values())
    parts = []

    def at(x: float, y: float) -> tuple[float, float]:
        return round(54 + 676 * x / last, 1), round(280 - 237 * y, 1)

    def shape(tag: str, points: Sequence[tuple[float, float]], style: str) -> None:
        path = " ".join("{},{}".format(*at(*point)) for point in points)
        parts.append(f'<{tag} class="{style}" points="{path}"/>')

    def dot(x: float, y: float, style: str) -> None:
        parts.append('<circle class="{}" cx="{}" cy="{}" r="4"/>'.format(style, *at(x, y)))

    def label(x: float, y: float, text: str, anchor: str = "middle") -> None:
        parts.append(
            '<text x="{}" y="{}" text-anchor="{}">{}</text>'.format(*at(x, y), anchor, text)
        )

    for x in round_ticks((0, last)):
        shape("polyline", [(x, 0), (x, 1)], "grid")
        label(x, -0.065, f"{x:g}")
    for y in np.linspace(0, 1, 6):
        shape("polyline", [(0, y), (last, y)], "grid")
        label(-0.01 * last, y - 0.015, f"{y:.0%}", "end")
    label(last / 2, -0.145, x_title)
    parts.append(
        f'<text transform="translate(12 160) rotate(-90)" text-anchor="middle">{y_title}</text>'
    )
    for i, (name, counts) in enumerate(lines.items()):
        lows, highs = ([(x, wilson_interval(k, n)[end]) for x, k, n in counts] for end in (0, 1))
        shape("polygon", [*lows, *reversed(highs)], f"c{i}")
        shape("polyline", points := [(x, k / n) for x, k, n in counts], f"c{i}")
        for point in points * dots:
            dot(*point, f"c{i}")
        dot(left := last * (0.02 + i / len(lines)), 1.09, f"c{i}")
        label(left + 0.015 * last, 1.075, name, "start")
    return (
        f'<svg viewBox="0 0 760 320" role="img" aria-label="{y_title} against {x_title}" '
        f'xmlns="http://www.w3.org/2000/svg"><style>{_STYLE}</style>{"".join(parts)}</svg>\n'
    )
