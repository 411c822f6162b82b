"""What the operator is told of the success detector, and the file that keeps its doubts."""

import contextlib

from typing_extensions import TypedDict

from smoothrl.core.errors import DiskFull
from smoothrl.records import events, signals
from smoothrl.records.detection import Detection, Question
from smoothrl.storage.files import write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import DETECTOR

_WHY = {
    "learning": "it is still learning",
    "unsure": "it is unsure",
    "spot check": "this is a spot check",
}


class Proposal(TypedDict):
    """In the status, while the operator is asked."""

    verdict: str
    chance: float  # of success
    why: Question | None
    text: str


def proposal_of(detection: Detection) -> Proposal:
    assert detection.question
    verdict = _verdict(detection.chance)
    text = f"the detector proposes {verdict}; {_WHY[detection.question]}"
    return Proposal(verdict=verdict, chance=detection.chance, why=detection.question, text=text)


class DetectorLog(events.Logger):
    """It tells each proposal, each change of trust, and each doubt once."""

    def __init__(self, run: RunFolder, emit: events.Emit) -> None:
        self._run = run
        self._emit = emit
        self._is_trusted = False
        self._told: set[int] = set()  # the doubted episodes

    def log(self, event: events.Event) -> None:
        match event:
            case signals.VerdictProposed(detection):
                self._emit(events.Prompt(proposal_of(detection)["text"]))
            case signals.MarksReviewed(is_trusted, doubts):
                record = {"is_trusted": is_trusted, "doubts": dict(doubts)}
                with contextlib.suppress(DiskFull):  # which stops the next episode
                    write_record(self._run.detector_file, DETECTOR, record)
                self._tell_trust(is_trusted)
                self._tell_doubts(doubts)

    def _tell_trust(self, is_trusted: bool) -> None:
        if is_trusted and not self._is_trusted:
            text = "the detector now gives the verdicts that it is sure of; a mark overrules it"
            self._emit(events.Prompt(text))
        elif self._is_trusted and not is_trusted:
            text = "the detector has been contradicted too often, and asks for every verdict again"
            self._emit(events.Warning(text))
        self._is_trusted = is_trusted

    def _tell_doubts(self, doubts: list[tuple[int, float]]) -> None:
        for episode, chance in doubts:
            if episode not in self._told:
                self._told.add(episode)
                verdict = _verdict(chance)
                fix = f"smoothrl mark {verdict} {self._run.quoted} --episode {episode}"
                text = f"against its mark, the detector takes episode {episode} for a {verdict}"
                self._emit(events.Warning(f"{text}; if it was one, run '{fix}'"))


def _verdict(chance: float) -> str:
    return "success" if chance > 0.5 else "failure"
