"""The page's pictures, as SVG files that stand alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from smoothrl.monitoring.chart import Chart
from smoothrl.monitoring.summary import wilson_interval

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
    chart = Chart((0, 1.02 * last), (0, 1.14), 760, 320)
    chart.axes(x_title, y_title, [(i / 5, f"{20 * i}%") for i in range(6)])
    for i, (name, counts) in enumerate(lines.items()):
        lows, highs = ([(x, wilson_interval(k, n)[end]) for x, k, n in counts] for end in (0, 1))
        chart.area([*lows, *reversed(highs)], f"c{i}")
        chart.line(points := [(x, k / n) for x, k, n in counts], f"c{i}")
        for point in points * dots:
            chart.dot(*point, f"c{i}")
        chart.dot(left := last * (0.02 + i / len(lines)), 1.09, f"c{i}", 5)
        chart.label(left + 0.015 * last, 1.075, name, "start")
    opening, rest = str(chart.svg(f"{y_title} against {x_title}")).split(">", 1)
    return f'{opening} xmlns="http://www.w3.org/2000/svg"><style>{_STYLE}</style>{rest}\n'
