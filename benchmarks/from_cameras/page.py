"""The benchmark's tables, from whatever runs are done."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from plan import ABLATED, ABLATIONS, COMPARED, RUNS, SEEDS, TUNING_SEEDS, VARIANTS, seeds_of
from resumable import Records
from seed_tables import NOT_RUN, Results, table
from suite import META_WORLD, OTHERS, TASKS

_BLOCK = 25  # episodes
_GOAL = 0.9
_MISSING = "-"
_TRAINED = [variant for variant in VARIANTS if variant != "base"]
_ON_EVERY_TASK = [variant for variant, (_, tasks) in VARIANTS.items() if tasks != COMPARED]
_GROUPS = {
    "Mean of those tuned on": [name for name, task in META_WORLD.items() if not task.held_out],
    "Mean of those held out": [name for name, task in META_WORLD.items() if task.held_out],
    "Mean of all": list(META_WORLD),
}


def write(records: Records, out: Path) -> Path:
    results = Results(records, SEEDS)
    missing = sum(name not in records for name in RUNS)
    sections = [
        "# Results from cameras",
        "`make bench-from-cameras` writes this page from [raw.jsonl](raw.jsonl), and [the "
        "benchmark's page](README.md) has the method. Lists are of the seeds "
        f"{', '.join(map(str, SEEDS))}, with `{_MISSING}` for one that has not been run.",
    ]
    if missing:
        sections.append(f"**{missing} of the {len(RUNS)} runs have not been run.**")
    sections += [
        "## Meta-World",
        _finals(results),
        "## Push-T, ALOHA and LeRobot's ACT",
        _others(results),
        "## Peers",
        _compared(results),
        f"## Episodes until {_GOAL:.0%}",
        f"The count of robot episodes at which the last {_BLOCK} first succeeded {_GOAL:.0%} of "
        "the time, with their exploration noise. `>N` is a run of N episodes that never did.",
        _by_seed(results, _until_goal),
        "## While training",
        f"Success in % in each block of {_BLOCK} robot episodes, the warm-up included. The last "
        "column is the worst block less the base, in points.",
    ]
    for variant in _TRAINED:
        sections.append(f"### {_title(variant)}")
        sections.append(_while_training(results, variant))
    sections += [
        "## Ablations",
        f"Each run has 100 episodes, on the seeds {', '.join(map(str, TUNING_SEEDS))}. After the "
        "final success comes the success of all training episodes. Only `pick-place` has cameras "
        "and demonstrations.",
        _ablations(Results(records, TUNING_SEEDS)),
        "## Rollbacks",
        _by_seed(results, lambda run: str(run["rollbacks"])),
    ]
    path = out / "tables.md"
    path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    return path


def _finals(results: Results) -> str:
    rows = []
    for task in META_WORLD:
        cells = [_success(results, variant, task) for variant in _ON_EVERY_TASK]
        rows.append([_named(task), *cells])
    for name, tasks in _GROUPS.items():
        cells = [results.mean(variant, tasks, _trials_of(variant)) for variant in _ON_EVERY_TASK]
        rows.append([name, *cells])
    return table(["Task", *map(_title, _ON_EVERY_TASK)], rows)


def _others(results: Results) -> str:
    variants = ("base", "default", "long")
    rows = [[_named(task), *(_success(results, v, task) for v in variants)] for task in OTHERS]
    return table(["Task", *map(_title, variants)], rows)


def _ablations(results: Results) -> str:
    rows = []
    for part, (title, tasks) in ABLATIONS.items():
        cells = [_ablation(results, part, task) if task in tasks else "" for task in ABLATED]
        rows.append([title, *cells])
    return table(["", *ABLATED], rows)


def _ablation(results: Results, part: str, task: str) -> str:
    finals = results.rates(part, task)
    if not finals:
        return NOT_RUN
    training = fmean(results.rates(part, task, "training"))
    return f"**{fmean(finals):.0%}** ({', '.join(map(_percent, finals))}); {training:.0%}"


def _compared(results: Results) -> str:
    rows = []
    for variant in VARIANTS:
        cells = [_success(results, variant, task) for task in COMPARED]
        rows.append([_title(variant), *cells, results.mean(variant, COMPARED, _trials_of(variant))])
    return table(["", *COMPARED, "Mean"], rows)


def _by_seed(results: Results, figure: Callable[[dict], str]) -> str:
    rows = []
    for task in TASKS:
        cells = [_listed(results, variant, task, figure) for variant in _TRAINED]
        rows.append([_named(task), *cells])
    return table(["Task", *map(_title, _TRAINED)], rows)


def _while_training(results: Results, variant: str) -> str:
    lengths = [len(run["outcomes"]) for task in TASKS for run in results.runs(variant, task)]
    if not lengths:
        return f"{NOT_RUN.capitalize()}."
    starts = range(0, min(lengths), _BLOCK)
    rows = []
    for task in TASKS:
        runs = results.runs(variant, task)
        if runs:
            cells = _blocks(runs, results.runs("base", task), starts)
            rows.append([_named(task), "mean", *(f"**{cell}**" for cell in cells)])
        for seed in SEEDS:
            run = results.run(variant, task, seed)
            base = results.run("base", task, seed)
            if run:
                rows.append(["", str(seed), *_blocks([run], [base] if base else [], starts)])
    spans = [f"{start + 1}-{min(start + _BLOCK, starts.stop)}" for start in starts]
    return table(["Task", "Seed", "Base", *spans, "Worst"], rows)


def _blocks(runs: Sequence[dict], bases: Sequence[dict], starts: range) -> list[str]:
    """The base, each block, and the worst block less the base, each over these runs."""
    rates = []
    for start in starts:
        rates.append(_rate("".join(run["outcomes"][start : start + _BLOCK] for run in runs)))
    cells = [_percent(rate) for rate in rates]
    if not bases:
        return [_MISSING, *cells, _MISSING]
    base = fmean(run["base"]["success"] for run in bases)
    return [_percent(base), *cells, f"{round(100 * (min(rates) - base)):+d}"]


def _until_goal(run: dict) -> str:
    outcomes = run["outcomes"]
    for end in range(_BLOCK, len(outcomes) + 1):
        if _rate(outcomes[end - _BLOCK : end]) >= _GOAL:
            return str(end)
    return f">{len(outcomes)}"


def _success(results: Results, variant: str, task: str) -> str:
    """The mean, and each seed."""
    part = _trials_of(variant)
    rates = results.rates(variant, task, part)
    seeds = _listed(results, variant, task, lambda run: _percent(run[part]["success"]))
    return f"**{fmean(rates):.0%}** ({seeds})" if rates else seeds


def _listed(results: Results, variant: str, task: str, figure: Callable[[dict], str]) -> str:
    _, planned = VARIANTS[variant]
    if task not in planned:
        return ""
    runs = [results.run(variant, task, seed) for seed in seeds_of(variant, task)]
    if not any(runs):
        return NOT_RUN
    return ", ".join(figure(run) if run else _MISSING for run in runs)


def _trials_of(variant: str) -> str:
    return "base" if variant == "base" else "final"


def _title(variant: str) -> str:
    title, _ = VARIANTS[variant]
    return title


def _named(task: str) -> str:
    return f"{task} (held out)" if TASKS[task].held_out else task


def _rate(outcomes: str) -> float:
    return outcomes.count("1") / len(outcomes)


def _percent(rate: float) -> str:
    return f"{100 * rate:.0f}"
