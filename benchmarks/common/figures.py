"""What the learning experiments record of a run. It must also work on the source of 41c12e9."""

from pathlib import Path

import smoothrl
from benchmarks.harness.experiment import Figures
from smoothrl.storage.run_folder import RunFolder

TRIALS = 100

_TICKS = ("ticks", "missed_ticks", "late_chunks")


def trials(out: str | Path, version: str | None = None, seed: int | None = None) -> Figures:
    result = smoothrl.evaluate(out, version=version, episodes=TRIALS, seed=seed, progress=False)
    return {name: result[name] for name in ("success", "trials", "rms_jerk", *_TICKS)}


def outcomes(out: str | Path) -> str:
    """A 0 or a 1 for each training episode."""
    return "".join(str(int(each.success)) for each in RunFolder(Path(out)).training.summaries())


def rollbacks(out: str | Path) -> int:
    return sum(event["action"] == "rollback" for event in RunFolder(Path(out)).registry().events())


def learned(out: str | Path, summary: Figures) -> Figures:
    """The final trials, and how training went."""
    return {
        "final": trials(out),
        "outcomes": outcomes(out),
        "rollbacks": rollbacks(out),
        **{name: summary[name] for name in _TICKS},
    }


def verdict(out: str | Path) -> Figures:
    """What paired trials decide to deploy. 41c12e9 has none."""
    found = smoothrl.compare(out, pairs=TRIALS, progress=False)
    return {"verdict": {name: found[name] for name in ("verdict", "pairs", "deployed")}}
