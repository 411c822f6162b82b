"""From the raw figures to the page. What has not run yet shows as a dash."""

import statistics
from pathlib import Path

import charts
import jinja2
import plan

from smoothrl.cli.output import agreement_line

_STUDENT = {2: 12.71, 3: 4.303, 4: 3.182, 5: 2.776}  # for 95%, by the number of seeds


class Results:
    """`name` is that of a run without its seed, and `part` one of its evaluations."""

    def __init__(self, records: dict[str, dict]) -> None:
        self._records = records

    def runs(self, name: str, seeds: int = len(plan.SEEDS)) -> list[dict]:
        names = (f"{name} {seed}" for seed in plan.SEEDS[:seeds])
        return [self._records[name] for name in names if name in self._records]

    def mean(self, name: str, part: str, key: str = "success", form: str = ".1%") -> str:
        values = [run[part][key] for run in self.runs(name) if part in run]
        return format(statistics.fmean(values), form) if values else "-"

    def final(self, name: str, seeds: int = len(plan.SEEDS)) -> str:
        """Three cells: the mean, its interval, and each seed."""
        rates = [100 * run["final"]["success"] for run in self.runs(name, seeds)]
        if not rates:
            return "- | - | -"
        mean, interval = statistics.fmean(rates), "-"
        if len(rates) > 1:
            half = _STUDENT[len(rates)] * statistics.stdev(rates) / len(rates) ** 0.5
            interval = f"{max(0, mean - half):.0f} to {min(100, mean + half):.0f}"
        return f"**{mean:.1f}%** | {interval} | {', '.join(f'{rate:g}' for rate in rates)}"

    def change(self, name: str, part: str, key: str) -> str:
        ratios = [run[part][key] / run["base"][key] for run in self.runs(name) if part in run]
        return f"{statistics.fmean(ratios) - 1:+.1%}" if ratios else "-"

    def race(self, task: str) -> str:
        """Four cells: the seeds unaided and helped, the ratio of medians, the frames touched."""
        sides = [self.runs(f"race {task} {helper}") for helper in ("nobody", "operator")]
        if not all(sides):
            return "- | - | - | -"
        counts = [[run["episodes_to_90"] or float("inf") for run in runs] for runs in sides]
        alone, helped = map(statistics.median, counts)
        listed = (
            ", ".join(map(str, side)).replace("inf", f"over {plan.RACE_LENGTH}") for side in counts
        )
        touched = max(run["touched"] for run in sides[1])
        return (
            f"{' | '.join(listed)} | **{helped / min(alone, plan.RACE_LENGTH):.2f}** | "
            f"{touched:.1%}"
        )

    def curves(self, experiment: str, tasks: list[str]) -> dict[str, charts.Counts]:
        found = {task: self.runs(f"{experiment} {task}") for task in tasks}
        return {
            task: charts.moving([r["outcomes"] for r in runs])
            for task, runs in found.items()
            if runs
        }

    def by_latency(self) -> dict[str, charts.Counts]:
        lines = {
            "trained with a budget that fits": lambda ms: (ms, "final"),
            "trained for 200 ms, and run late": lambda ms: (200, f"at_{ms}"),
            "the base, with a budget that fits": lambda ms: (ms, "base"),
        }
        counts = {}
        for title, source in lines.items():
            for ms in plan.LATENCIES_MS:
                trained_for, part = source(ms)
                if found := [run[part] for run in self.runs(f"latency {trained_for}")]:
                    hits = sum(round(result["success"] * result["trials"]) for result in found)
                    counts.setdefault(title, []).append((ms, hits, sum(r["trials"] for r in found)))
        return counts


def write(records: dict[str, dict], out: Path) -> Path:
    results, axes = Results(records), ("training episode", "success while exploring")
    pictures = {
        "tasks": (results.curves("unaided", plan.TASKS), *axes),
        "metaworld": (results.curves("metaworld", plan.METAWORLD), *axes),
        "latency": (results.by_latency(), "latency (ms)", "success", True),
    }
    for name, (lines, *rest) in pictures.items():
        if lines:
            (out / f"{name}.svg").write_text(charts.plot(lines, *rest))
    source = Path(__file__).with_name("page.md.jinja").read_text()
    template = jinja2.Template(
        source, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    text = template.render(
        r=results,
        plan=plan,
        window=charts.WINDOW,
        drawn=[name for name, (lines, *_) in pictures.items() if lines],
        missing=len(plan.RUNS.keys() - records.keys()),
        agreement=agreement_line,
    )
    (path := out / "README.md").write_text(text)
    return path
