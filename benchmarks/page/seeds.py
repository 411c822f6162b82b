"""Figures over seeds, as the cells of a table. A cell is empty if none of its seeds has run."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from benchmarks.harness.experiment import SEEDS, Figures
from benchmarks.harness.records import LEARNER_REVISION, Records

BLOCK = 25  # episodes, over which success is counted while training

_GOAL = 0.9
_MISSING = "-"


def age_mark(records: Iterable[Figures]) -> str:
    """Says whether an older learner made any of these records."""
    oldest = min(record.get("revision", LEARNER_REVISION) for record in records)
    if oldest == LEARNER_REVISION:
        return ""
    return "†" if oldest else "‡"


def percents(rates: Iterable[float]) -> str:
    return "/".join(f"{100 * rate:g}" for rate in rates)


class Seeds:
    """A suite's runs. `name` is a run's name less its seed, and `part` one of its evaluations."""

    def __init__(self, records: Records, suite: str, seeds: Sequence[int] = SEEDS) -> None:
        self._records = records
        self._suite = suite
        self._seeds = seeds

    def runs(self, name: str) -> list[Figures]:
        return [run for run in self._by_seed(name) if run]

    def rate(self, name: str, part: str = "final", task: str | None = None) -> float | None:
        """The mean success. `task` picks one of a run's several tasks."""
        rates = [_success(run, part, task) for run in self.runs(name) if part in run]
        return fmean(rates) if rates else None

    def base(self, name: str) -> str:
        rate = self.rate(name, "base")
        return "" if rate is None else f"{rate:.0%}"

    def success(self, name: str, part: str = "final", task: str | None = None) -> str:
        """The mean, and each seed."""
        rate = self.rate(name, part, task)
        if rate is None:
            return ""
        seeds = self.each(name, lambda run: percents([_success(run, part, task)]), part)
        return f"{rate:.0%} ({seeds}){age_mark(self.runs(name))}"

    def mean(self, variant: str, tasks: Iterable[str], part: str = "final") -> str:
        """Over tasks, if each of them has been run."""
        names = [f"{variant} {task}" for task in tasks]
        rates = [self.rate(name, part) for name in names]
        if None in rates:
            return ""
        return f"**{fmean(rates):.1%}**{age_mark(run for n in names for run in self.runs(n))}"

    def each(self, name: str, figure: Callable[[Figures], str], needed: str = "run") -> str:
        """A figure of each seed, up to the last one that has the `needed` key."""
        shown = [figure(run) if run and needed in run else _MISSING for run in self._by_seed(name)]
        while shown and shown[-1] == _MISSING:
            shown.pop()
        return "/".join(shown)

    def listed(self, name: str, key: str) -> str:
        return self.each(name, lambda run: str(run[key]), key)

    def deployed(self, name: str) -> str:
        """What paired trials chose on each seed, and after how many pairs."""

        def chosen(run: Figures) -> str:
            found = run["verdict"]
            return f"{'head' if found['deployed'] else 'base'} ({found['pairs']})"

        return self.each(name, chosen, "verdict")

    def training(self, name: str) -> str:
        """The success of all training episodes."""
        outcomes = self._outcomes(name)
        return f"{fmean(map(_share, outcomes)):.0%}" if outcomes else ""

    def blocks(self, name: str, count: int) -> list[str]:
        """The success in each of the first blocks of training, over all seeds."""
        cells = []
        for start in range(0, count * BLOCK, BLOCK):
            block = "".join(outcomes[start : start + BLOCK] for outcomes in self._outcomes(name))
            cells.append(f"{_share(block):.0%}" if block else "")
        return cells

    def worst_block(self, name: str, base: str) -> str:
        """The worst block over all seeds, less the base, in points."""
        outcomes = self._outcomes(name)
        base_rate = self.rate(base, "base")
        if not outcomes or base_rate is None:
            return ""
        starts = range(0, min(map(len, outcomes)), BLOCK)
        worst = min(_share("".join(each[i : i + BLOCK] for each in outcomes)) for i in starts)
        return f"{round(100 * (worst - base_rate)):+d}{age_mark(self.runs(name))}"

    def until_goal(self, name: str) -> str:
        return self.each(name, _until_goal, "outcomes")

    def jerk(self, name: str, base: str) -> str:
        """The change in RMS jerk, from the base to the final policy."""
        before = [run["base"]["rms_jerk"] for run in self.runs(base)]
        after = [run["final"]["rms_jerk"] for run in self.runs(name)]
        if not (before and after):
            return ""
        return f"{round(100 * (fmean(after) / fmean(before) - 1)):+d}%"

    def _by_seed(self, name: str) -> list[Figures | None]:
        return [self._records.find(self._suite, f"{name} {seed}") for seed in self._seeds]

    def _outcomes(self, name: str) -> list[str]:
        return [run["outcomes"] for run in self.runs(name) if "outcomes" in run]


def _success(run: Figures, part: str, task: str | None) -> float:
    trials = run[part][task] if task else run[part]
    return trials["success"]


def _share(outcomes: str) -> float:
    return outcomes.count("1") / len(outcomes)


def _until_goal(run: Figures) -> str:
    outcomes = run["outcomes"]
    for end in range(BLOCK, len(outcomes) + 1):
        if _share(outcomes[end - BLOCK : end]) >= _GOAL:
            return str(end)
    return f">{len(outcomes)}"
