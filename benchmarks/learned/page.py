"""The benchmark's tables, from whatever runs are done."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import plan
import seed_tables
from resumable import Records
from seed_tables import NOT_RUN, table
from suite import PIXELS, TASKS

_HELD_OUT = {name for name, task in TASKS.items() if task.held_out}
_RELEASED = (None, "d265d557", "1f96c5d1", "96416ca5")  # checksums of the learner of 41c12e9


class Results(seed_tables.Results):
    def rates(self, variant: str, task: str, part: str = "final") -> list[float]:
        if variant == "one-head":
            found = (run[part][task] for run in self.runs(variant, "all"))
            return [own["success"] if part == "final" else own for own in found]
        return super().rates(variant, task, part)

    def cell(self, variant: str, task: str, part: str = "final") -> str:
        """The mean, and for a final policy each seed."""
        if not (rates := self.rates(variant, task, part)):
            return NOT_RUN
        seeds = ", ".join(f"{100 * rate:.0f}" for rate in rates)
        if part != "final":
            return f"{fmean(rates):.0%}"
        runs = self.runs(variant, "all" if variant == "one-head" else task)
        is_released = variant not in ("paper", "sac") and runs[0].get("code") in _RELEASED
        return f"**{fmean(rates):.0%}** ({seeds}){' †' if is_released else ''}"

    def jerk(self, variant: str, task: str, base: str = "base") -> str:
        before, after = self.runs(base, task), self.runs(variant, task)
        if not (before and after):
            return NOT_RUN
        final = fmean(run["final"]["rms_jerk"] for run in after)
        return f"{final / fmean(run['base']['rms_jerk'] for run in before) - 1:+.0%}"


def write(records: Records, out: Path) -> Path:
    results, path = Results(records, plan.SEEDS), out / "tables.md"
    columns = (("base", "base"), ("demos", "final"), ("no-demos", "final"), ("short", "final"))
    columns += (("demos", "training"), ("no-demos", "training"))
    held_out = [task for task in plan.META_WORLD if task in _HELD_OUT]
    groups = {
        "Mean of those tuned on": [task for task in plan.META_WORLD if task not in held_out],
        "Mean of those held out": held_out,
        "Mean of all": plan.META_WORLD,
    }
    meta_world = [
        *(
            [
                _named(t),
                *(results.cell(v, t, part) for v, part in columns),
                results.jerk("demos", t),
            ]
            for t in plan.META_WORLD
        ),
        *(
            [name, *(results.mean(v, tasks, part) for v, part in columns), ""]
            for name, tasks in groups.items()
        ),
    ]

    def plain(tasks: Iterable[str], variant: str, base: str) -> str:
        cells = ((base, "base"), (variant, "final"), (variant, "training"))
        rows = (
            [_named(t), *(results.cell(v, t, p) for v, p in cells), results.jerk(variant, t, base)]
            for t in tasks
        )
        return table(["Task", "Base", "Final", "While training", "Jerk"], rows)

    def compared(part: str) -> str:
        titles = {"base": "The base", "demos": "Ours", "no-demos": "Ours, with no demonstrations"}
        titles |= plan.PEERS
        rows = (
            [
                title,
                *(results.cell(variant, task, shown) for task in plan.COMPARED),
                results.mean(variant, plan.COMPARED, shown),
            ]
            for variant, title in titles.items()
            for shown in ["base" if variant == "base" else part]
        )
        return table(["", *map(_named, plan.COMPARED), "Mean"], rows)

    heads = [(v, part) for part in ("final", "training") for v in ("demos", "one-head")]
    together = [[_named(t), *(results.cell(v, t, p) for v, p in heads)] for t in plan.TOGETHER]
    together.append(["Mean", *(results.mean(v, plan.TOGETHER, p) for v, p in heads)])
    clocks = [
        [
            clock.removesuffix("-clock"),
            results.cell(clock, "pick-place"),
            *(
                str(sum(run[n] + run["final"][n] for run in results.runs(clock, "pick-place")))
                if results.runs(clock, "pick-place")
                else ""
                for n in ("ticks", "missed_ticks", "late_chunks")
            ),
        ]
        for clock in plan.CLOCKS
    ]
    header = ["Task", "Base", "With demonstrations", "Without", "With them, after 20 + 100"]
    header += ["While training with them", "While training without", "Jerk"]
    missing = sum(name not in records for name in plan.RUNS)
    sections = (
        "# Results on learned policies",
        "`make bench-learned` writes this page from [raw.jsonl](raw.jsonl), and [the "
        "benchmark's page](README.md) has the method. A figure is the mean success, with each "
        "seed's in brackets. Jerk is the final policy's RMS jerk beside the base's. **† marks "
        "runs with the learner of 41c12e9, which have not been repeated with today's.**"
        + f" **{missing} of the {len(plan.RUNS)} runs have not been run.**"
        * bool(missing),
        "## Meta-World",
        table(header, meta_world),
        "## Other benchmarks, with demonstrations",
        plain(plan.OTHERS, "demos", "base"),
        "## Peers",
        compared("final"),
        "Final figures near 95% hide how quickly a variant learned. This is the success of the "
        "same runs while they trained.",
        compared("training"),
        "## Several tasks",
        "One head has 300 episodes of each task, as each separate head has, and the same "
        "demonstrations.",
        table(["Task", "Separate", "One head", "Separate, training", "One, training"], together),
        "## Relearning",
        "A head from 200 warm-up episodes, beside an online run of 50 + 250. The last two columns "
        "are the share of pairs of held-out episodes that the critic put in the right order.",
        _relearned(results),
        "## Fine-tuning the base",
        "The base is fine-tuned on a run of 50 + 250 episodes, and then runs with no head. Two "
        "rounds are two runs of 25 + 125, with fine-tuning between them. ACT is fine-tuned for "
        "only 1,000 steps of 32 examples.",
        _fine_tuned(results),
        "## In real time",
        "`pick-place` with its demonstrations, at 30 Hz with a 150 ms model, on one seed.",
        table(["Clock", "Final", "Ticks", "Missed ticks", "Late chunks"], clocks),
        "## Our own tasks, without demonstrations",
        "Only `push-puck` and `pick-throw` have bases that are learned and have no planted error. "
        "[Results](../results.md#the-whole-throw) says what limits `pick-throw`.",
        plain(plan.BUILT_IN, "built-in", "built-in"),
    )
    path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    return path


def _relearned(results: Results) -> str:
    rows = []
    for task in plan.OFFLINE["relearn"]:
        before, online = ("built-in",) * 2 if task in plan.BUILT_IN else ("base", "demos")
        cells = [(before, task, "base"), (online, task, "final"), ("relearn", task, "final")]
        rows.append([_named(task), *(results.cell(*cell) for cell in cells), "", "", ""])
        if all(rates := [results.rates(*cell) for cell in cells]):
            base, learned, relearned = map(fmean, rates)
            orders = [run["held_out"] for run in results.runs("relearn", task)]
            shares = [fmean(order[when] for order in orders) for when in ("at_start", "midway")]
            rows[-1][-3:] = [f"{s:.0%}" for s in ((relearned - base) / (learned - base), *shares)]
    header = ["Task", "Base", "Online", "Relearned", "Of the online gain", "At the start", "Midway"]
    return table(header, rows)


def _fine_tuned(results: Results) -> str:
    rows = []
    for task in plan.OFFLINE["finetune"]:
        cells = [("finetune" if task == PIXELS else "base", "base"), ("finetune", "head")]
        cells += [("finetune", "final"), ("two_rounds", "final")]
        rows.append([_named(task), *(results.cell(variant, task, part) for variant, part in cells)])
    return table(["Task", "Base", "With its head", "Fine-tuned, alone", "Two rounds"], rows)


def _named(task: str) -> str:
    return task + " (held out)" * (task in _HELD_OUT)
