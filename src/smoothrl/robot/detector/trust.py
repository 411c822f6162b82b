"""When the detector may give a verdict alone. It goes by the record of one task's episodes."""

from collections.abc import Sequence

from smoothrl.records.detection import Question
from smoothrl.records.episode_summary import EpisodeSummary

_SURE = 0.97  # the chance of either outcome, from which it needs nobody
_CLEAR = 0.85  # the same, from which a proposal counts for or against its trust
_CHECKS = 12  # the newest clear proposals, of which the operator must have confirmed nearly all
_SLIPS = 1  # of those, that may be contradicted, since the operator errs too
_EACH_OUTCOME = 2  # marks of its proposals, or always saying the same would earn its trust
_MOST_ALONE = 7  # verdicts between two spot checks
_MOST_FAILURES_ALONE = 3  # of those. After a camera is knocked, every ending looks like a failure.

Rows = Sequence[EpisodeSummary]


def is_trusted(rows: Rows) -> bool:
    marked = [row for row in rows if row.is_marked and row.is_trial and row.detected is not None]
    successes = sum(row.success for row in marked)
    if min(successes, len(marked) - successes) < _EACH_OUTCOME:
        return False
    checks = [row for row in marked if _confidence(row.detected) >= _CLEAR][-_CHECKS:]
    return len(checks) == _CHECKS and sum(not agrees(row) for row in checks) <= _SLIPS


def question_for(chance: float, rows: Rows, first_of_sitting: int) -> Question | None:
    """None if it may act alone. A sitting begins with a spot check, as its light may be new."""
    if not is_trusted(rows):
        return "learning"
    if _confidence(chance) < _SURE:
        return "unsure"
    checks = [row for row in rows if _is_sure_and_checked(row)]
    if not checks or checks[-1].index < first_of_sitting or not agrees(checks[-1]):
        return "spot check"
    alone = [row for row in rows if row.is_detected and row.index > checks[-1].index]
    failures = sum(not row.success for row in alone)
    if len(alone) >= _MOST_ALONE or failures >= _MOST_FAILURES_ALONE:
        return "spot check"
    return None


def agrees(row: EpisodeSummary) -> bool:
    return row.detected is not None and (row.detected > 0.5) == row.success


def _is_sure_and_checked(row: EpisodeSummary) -> bool:
    return row.is_marked and row.is_trial and _confidence(row.detected) >= _SURE


def _confidence(chance: float | None) -> float:
    return 0.0 if chance is None else max(chance, 1 - chance)
