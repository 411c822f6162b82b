"""Markdown tables. They have no padding, and leave out what has not been run."""

from collections.abc import Iterable, Mapping

from benchmarks.harness.experiment import Figures

NOT_RUN = "None of these has been run."


def table(rows: Iterable[Figures], columns: Mapping[str, str]) -> str:
    """`columns` gives each title a format, such as "{p50_ms:.2f}"."""
    lines = [list(columns)]
    for row in rows:
        lines.append([_cell(row, form) for form in columns.values()])
    return _joined(lines)


def grid(text: str) -> str:
    """A table from its lines, the titles first. The first cell of each other line is its label."""
    titles, *rows = [line[1:-1].split("|") for line in text.splitlines()]
    rows = [row for row in rows if any(row[1:])]
    if not rows:
        return NOT_RUN + "\n"
    filled = [i for i in range(len(titles)) if any(row[i] for row in rows)]
    return _joined([[line[i] for i in filled] for line in (titles, *rows)]) + "\n"


def _cell(row: Figures, form: str) -> str:
    known = {key: value for key, value in row.items() if value is not None}
    try:
        return form.format_map(known)
    except KeyError:
        return ""


def _joined(lines: list[list[str]]) -> str:
    titles, *rows = lines
    rule = ["---"] * len(titles)
    return "\n".join(f"|{'|'.join(line)}|" for line in (titles, rule, *rows))
