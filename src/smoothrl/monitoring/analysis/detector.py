"""How the success detector and the operator have shared a run's verdicts."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.files import read_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import DETECTOR


class DetectorFigures(TypedDict):
    """In the status and the summary. docs/formats.md describes them."""

    is_trusted: bool
    alone: int
    marked: int
    compared: int
    agreed: int
    disagreements: list[int]


def detector_figures(run: RunFolder, training: Sequence[EpisodeSummary]) -> DetectorFigures | None:
    """None for a run in which it has had no say."""
    try:
        state = read_record(run.detector_file, DETECTOR)
    except (OSError, ValueError):
        return None
    marked = [row for row in training if row.is_marked and row.is_trial]
    own = [row for row in marked if not row.inherited]
    agreed = [(row.detected > 0.5) == row.success for row in own if row.detected is not None]
    doubts = state["doubts"]
    doubted = [row for row in marked if row.index in doubts]
    return DetectorFigures(
        is_trusted=state["is_trusted"],
        alone=sum(row.is_detected and not row.inherited for row in training),
        marked=len(own),
        compared=len(agreed),
        agreed=sum(agreed),
        # A mark may have been changed since the detector last looked.
        disagreements=[row.index for row in doubted if (doubts[row.index] > 0.5) != row.success],
    )
