"""Markdown tables of runs that are named "VARIANT TASK SEED"."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from resumable import Records

NOT_RUN = "not run"


class Results:
    def __init__(self, records: Records, seeds: Sequence[int]) -> None:
        self._records = records
        self._seeds = seeds

    def run(self, variant: str, task: str, seed: int) -> dict | None:
        return self._records.get(f"{variant} {task} {seed}")

    def runs(self, variant: str, task: str) -> list[dict]:
        found = (self.run(variant, task, seed) for seed in self._seeds)
        return [record for record in found if record]

    def rates(self, variant: str, task: str, part: str = "final") -> list[float]:
        if part == "training":
            return [fmean(map(int, run["outcomes"])) for run in self.runs(variant, task)]
        return [run[part]["success"] for run in self.runs(variant, task)]

    def mean(self, variant: str, tasks: Sequence[str], part: str = "final") -> str:
        rates = [self.rates(variant, task, part) for task in tasks]
        return f"**{fmean(map(fmean, rates)):.1%}**" if all(rates) else NOT_RUN


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
