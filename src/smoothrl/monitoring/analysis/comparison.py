"""The runs of a sweep, side by side."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev

from smoothrl.core.protocols import Message
from smoothrl.core.text import printable
from smoothrl.storage.run_folder import RunFolder


def compare(runs: Iterable[tuple[str, int, Path, str | None]]) -> list[Message]:
    """From each run's label, seed, folder and error, to a row for each label. The best is first."""
    rows: dict[str, list[Message]] = {}
    for label, seed, folder, error in runs:
        summary = {} if error else RunFolder(folder).result()
        run = {"seed": seed, "folder": str(folder), "error": error, "summary": summary or None}
        rows.setdefault(label, []).append(run)
    compared = [{"label": label, **_figures(runs), "runs": runs} for label, runs in rows.items()]

    def rank(row: Message) -> list[float]:
        return [-row[key]["mean"] if row[key] else float("inf") for key in ("final", "return")]

    return sorted(compared, key=rank)


def table(comparison: Message) -> str:
    """In Markdown. A spread is the standard deviation over seeds."""

    def shown(figure: Message | None, style: str) -> str:
        if not figure:
            return "-"
        spread = "" if figure["std"] is None else f" ± {figure['std']:{style}}"
        return f"{figure['mean']:{style}}{spread}"

    lines = [["Settings", "Seeds", "Base", "Final", "Lowest", "Return", "Seconds"]]
    for row in comparison["rows"]:
        base = row["base"]
        final = row["final"]
        style = ".1%"
        if not final:  # nothing reports success
            base = row["base_return"]
            final = row["return"]
            style = ".4g"
        label = printable(row["label"]).replace("|", "\\|").replace("<", "\\<")
        lowest = f"{final['lowest']:{style}}" if final else "-"
        seeds = f"{row['done']} of {len(row['runs'])}"
        returns = shown(row["return"], ".4g")
        seconds = f"{row['wall_s']['mean']:.0f}" if row["wall_s"] else "-"
        lines.append(
            [label, seeds, shown(base, style), shown(final, style), lowest, returns, seconds]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _figures(runs: list[Message]) -> Message:
    summaries = [run["summary"] for run in runs if run["summary"]]
    columns = {
        "base": [s["base"]["success"] for s in summaries if s["base"]["judged"]],
        "final": [s["final"]["success"] for s in summaries if s["final"]["judged"]],
        "base_return": [summary["base"]["return"] for summary in summaries],
        "return": [summary["final"]["return"] for summary in summaries],
        "wall_s": [summary["wall_s"] for summary in summaries],
    }
    return {"done": len(summaries), **{key: _spread(values) for key, values in columns.items()}}


def _spread(measured: list[float | None]) -> Message | None:
    values = [value for value in measured if value is not None]
    if not values:
        return None
    spread = stdev(values) if len(values) > 1 else None
    return {"mean": fmean(values), "std": spread, "lowest": min(values)}
