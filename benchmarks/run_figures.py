"""What the benchmarks of learned policies record of a run that has ended."""

from pathlib import Path
from typing import Any

import smoothrl
from smoothrl.storage.run_folder import RunFolder

TRIALS = 100

Figures = dict[str, Any]

_TICKS = ("ticks", "missed_ticks", "late_chunks")


def trials(out: str, version: str | None) -> Figures:
    result = smoothrl.evaluate(out, version=version, episodes=TRIALS, progress=False)
    return {name: result[name] for name in ("success", "trials", "rms_jerk", *_TICKS)}


def learned(out: str, summary: Figures) -> Figures:
    """The final trials, and how training went. `outcomes` has a digit for each robot episode."""
    folder = RunFolder(Path(out))
    outcomes = "".join(str(int(episode.success)) for episode in folder.training.summaries())
    return {
        "final": trials(out, None),
        "outcomes": outcomes,
        "rollbacks": sum(event["action"] == "rollback" for event in folder.registry().events()),
        **{name: summary[name] for name in _TICKS},
    }
