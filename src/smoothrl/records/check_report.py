"""The report of `smoothrl check`. Users get it as JSON, so these are dicts."""

from typing import Literal

from typing_extensions import NotRequired, TypedDict

Verdict = Literal["ok", "unknown", "problem"]


class Finding(TypedDict):
    """One line of the report."""

    topic: str
    verdict: Verdict
    text: str


class LatencyMs(TypedDict):
    """How long the base took. Its first call is in none of the other figures."""

    first: float
    p50: float
    max: float
    calls: int


class DiskEstimate(TypedDict):
    """The recording of one episode of so many frames."""

    frames: int
    bytes: int
    image_bytes: int  # of those


class TimeEstimate(TypedDict):
    """A whole training on hardware, with its trials, if every episode runs to its end."""

    episodes: int
    minutes: float


class CheckReport(TypedDict):
    """All that was found. Where no budget can work, the robot's last finding says why."""

    findings: list[Finding]
    latency_ms: LatencyMs
    budget: int | None  # the recommended one, or None if none can work
    readers: NotRequired[dict[str, list[str]]]  # of each key of the observation, given a budget
    disk: DiskEstimate
    time: NotRequired[TimeEstimate]
    go: NotRequired[bool]  # whether nothing stands in the way; every report that users get has it
    rows: int  # of the base's chunks
    residual_bound: NotRequired[list[float]]  # the recommended one, for a head that corrects


def first_problem(report: CheckReport) -> str | None:
    """What stands in the way of training, if anything does."""
    problems = [each["text"] for each in report["findings"] if each["verdict"] == "problem"]
    return problems[0] if problems else None
