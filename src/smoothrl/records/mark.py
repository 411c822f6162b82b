"""An operator's verdict on an episode, and what it makes of that episode's record."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from smoothrl.records.episode import Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.score import Score

Verdict = Literal["success", "failure", "discard"]
VERDICTS = get_args(Verdict)


@dataclass(frozen=True)
class Mark:
    """A verdict on an episode that has been recorded. The recording keeps the first one."""

    episode: int  # its number in its set
    verdict: Verdict
    time: str  # to the microsecond, so that a mark that is sent twice is known again
    by: str  # the way by which it came, such as the command line

    def on_episode(self, episode: Episode) -> Episode:
        marked = replace(episode)
        end_as(marked, self.verdict)
        return marked

    def on_summary(self, summary: EpisodeSummary) -> EpisodeSummary:
        is_kept = self.verdict != "discard"
        return replace(
            summary,
            ending="terminated" if is_kept else "discarded",
            success=self.verdict == "success",
            is_judged=is_kept,
            is_marked=True,
            is_detected=False,
            is_unscored=False,
            lost_success=False,
        )

    def on_score(self, score: Score) -> Score:
        """A model's own word stays, so that it counts for or against its agreement."""
        truth = None if self.verdict == "discard" else self.verdict == "success"
        if score.probability is None:
            return replace(score, success=truth, truth=truth)
        return replace(score, truth=truth)


def end_as(episode: Episode, verdict: str) -> None:
    """End it as the operator has said."""
    episode.is_marked = True
    episode.is_detected = False
    if verdict == "discard":
        episode.ending = "discarded"
        episode.success = None
    else:
        episode.ending = "terminated"
        episode.success = verdict == "success"


def verdict_in(summary: EpisodeSummary) -> Verdict | None:
    """None if it was cut short, or still waits for a reward model."""
    if summary.ending == "discarded":
        return "discard"
    if not summary.has_outcome:
        return None
    return "success" if summary.success else "failure"
