"""The afternoon as its user would go through it, on the table's clock."""

import json
import resource
import tempfile
from pathlib import Path

from benchmarks.afternoon.desk import CONFIG, Desk
from benchmarks.afternoon.person import Operator
from benchmarks.harness.experiment import Figures

_PROGRAM = "benchmarks.afternoon.shared_clock"
# `init` would time this machine, whose load would then decide the task. 133 ms is ample for ACT.
_BUDGET = "timing.budget=2"
_SLIPS = 0.05
_RESET_SEC = 20
_BASE_TRIALS = 100
_TRIALS = 50  # of each seed's deployed policy
_NEW_SCENES = 1000  # added to a seed, for scenes that no training has


def base() -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder), _PROGRAM)
        desk.init(_BUDGET)
        return {"success": _true_success(desk, ["--config", CONFIG], _BASE_TRIALS, seed=0)}


def afternoon(seed: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder), _PROGRAM)
        desk.init(_BUDGET, f"train.seed={seed}")
        operator = desk.attend("train", "--config", CONFIG, "--out", "run", seed=seed, slips=_SLIPS)
        figures = _effort(operator, desk.table.seconds)
        summary = json.loads((desk.folder / "run" / "summary.json").read_text())
        figures["deploys_head"] = bool(summary["deployed"])
        figures["success"] = _true_success(desk, ["run"], _TRIALS, seed)
        return figures


def _true_success(desk: Desk, what: list[str], trials: int, seed: int) -> float:
    operator = desk.attend("run", *what, "--episodes", str(trials), seed=_NEW_SCENES + seed)
    return sum(each.is_success for each in operator.episodes) / len(operator.episodes)


def _effort(operator: Operator, moving_sec: float) -> Figures:
    """The minutes count all computing, though a real learner works while the robot does."""
    training = [each for each in operator.episodes if each.kind == "episode"]
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    computing_sec = used.ru_utime + used.ru_stime
    resetting_sec = _RESET_SEC * len(operator.episodes)
    return {
        "episodes": len(operator.episodes),
        "training_episodes": len(training),
        "training_success": sum(each.is_success for each in training) / len(training),
        "verdicts": sum(each.is_asked + each.is_corrected for each in training),
        "wrong_marks": sum(each.is_asked and each.verdict != each.is_success for each in training),
        "wrong_detections": sum(
            not each.is_asked and (each.is_corrected or each.verdict != each.is_success)
            for each in training
        ),
        "halts": len(operator.halts),
        "computing_minutes": round(computing_sec / 60, 1),
        "minutes": round((moving_sec + resetting_sec + computing_sec) / 60, 1),
    }
