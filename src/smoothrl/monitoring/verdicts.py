"""The verdicts of single episodes, as the operator sees them and changes them."""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict

from smoothrl.core.errors import SmoothRLError
from smoothrl.records import events, signals
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Verdict, verdict_in
from smoothrl.run.marking import change_verdict
from smoothrl.storage.marks import new_mark
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

Judge = Literal["operator", "detector", "environment", "reward model"]

# The states in which an episode has begun since the last verdict, or none will.
_TOO_LATE = ("running", "pausing", "judging", "finishing", "ended")


class LastVerdict(TypedDict):
    """In the status. docs/formats.md describes it."""

    set: str
    episode: int
    robot: str
    verdict: Verdict | None
    by: Judge | None
    first: Verdict | None  # the recording's, if that has been changed
    can_change: bool


def last_verdict(
    recordings: Recordings, rows: Sequence[EpisodeSummary], state: str, robot: str | None = None
) -> LastVerdict | None:
    """Of the newest of a set's `rows`, or of one robot's."""
    own = (row for row in reversed(rows) if robot in (None, row.robot) and not row.inherited)
    row = next(own, None)
    if row is None:
        return None
    name = recordings.folder.name
    verdict = verdict_in(row)
    first = verdict
    if recordings.marks.of(row.index):
        first = recordings.first_verdict(row.index)
    return LastVerdict(
        set=name,
        episode=row.index,
        robot=row.robot,
        verdict=verdict,
        by=_judge_of(row, recordings.score(row.index) is not None),
        first=None if first == verdict else first,
        can_change=name == "train" or (row.is_trial and state not in _TOO_LATE),
    )


def _judge_of(summary: EpisodeSummary, has_score: bool) -> Judge | None:
    if summary.is_marked:
        return "operator"
    if summary.is_detected:
        return "detector"
    if not summary.has_outcome:
        return None
    if summary.is_judged:
        return "environment"
    return "reward model" if has_score else None


class VerdictDisplay(events.Logger):
    """Tells the operator each verdict, so that a wrong key is noticed."""

    def __init__(self, emit: events.Emit, has_numbers: bool) -> None:
        """An agent's episodes get their numbers only at the learner."""
        self._emit = emit
        self._has_numbers = has_numbers

    def log(self, event: events.Event) -> None:
        if not isinstance(event, events.EpisodeEnded):
            return
        summary = event.summary
        if judge := _judge_of(summary, has_score=False):
            kind = "episode" if event.phase == "train" else "trial"
            which = f"{kind} {summary.index}" if self._has_numbers else f"last {kind}"
            robot = f"{summary.robot}, " if summary.robot else ""
            self._emit(events.Prompt(f"{robot}{which}: {verdict_in(summary)}, by the {judge}"))


class LateMarks(events.Logger):
    """Stores the verdicts that the robot took between episodes, so that it never waits for that."""

    def __init__(self, run: RunFolder, emit: events.Emit) -> None:
        self._run = run
        self._emit = emit

    def log(self, event: events.Event) -> None:
        if not isinstance(event, signals.LateVerdict):
            return
        mark = new_mark(event.index, event.verdict, "the operator")
        try:
            change_verdict(self._run.recordings(event.recordings), mark, self._emit)
        except SmoothRLError as error:
            self._emit(events.Alert(f"episode {event.index} keeps its verdict: {error}"))
