"""What a reward model made of an episode."""

from collections.abc import Iterable
from dataclasses import dataclass

from smoothrl.core.protocols import Message


@dataclass(frozen=True)
class Score:
    """A reward model's judgement of one episode, beside what anybody else said of it."""

    episode: int  # its `started_unix_ns`, which no other episode of that number has
    success: bool | None  # None leaves it unscored, which is no failure
    probability: float | None = None  # None unless the model answered
    truth: bool | None = None  # what the robot or the operator said
    note: str = ""  # why the model did not answer
    is_asked: bool = False  # the model was unsure. Once there is a `truth`, that is the `success`.

    @property
    def is_verdict(self) -> bool:
        """It was asked for, and has been given."""
        return self.is_asked and self.truth is not None

    def answered(self, success: bool) -> "Score":
        return Score(self.episode, success, truth=success, is_asked=True)

    @property
    def sole_verdict(self) -> list[bool]:
        """The model's success, if nobody else had judged the episode."""
        if self.truth is not None or self.note or self.is_asked:
            return []
        return [bool(self.success)]


def agreement(scores: Iterable[Score]) -> Message:
    """How often the model answered, and how its answers compare with the truth where known."""
    scores = list(scores)
    pairs = [(s.success, s.truth) for s in scores if None not in (s.probability, s.truth)]
    wrong = {
        "false_successes": pairs.count((True, False)),
        "false_failures": pairs.count((False, True)),
    }
    figures = {
        "scored": sum(score.success is not None for score in scores),
        "unscored": sum(score.success is None for score in scores),
        "compared": len(pairs),
        "true_successes": sum(bool(truth) for _, truth in pairs),
        "agreement": 1 - sum(wrong.values()) / len(pairs) if pairs else None,
        **wrong,
    }
    if asked := sum(score.is_verdict for score in scores):
        figures["asked"] = asked
    return figures
