"""An episode in a few numbers, which is all that progress displays and summaries need."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from smoothrl.config.schema import TimingConfig
from smoothrl.core.histogram import Histogram, histogram
from smoothrl.core.protocols import Array, Mask
from smoothrl.core.timing import SECOND_NS
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import TRIAL_ENDINGS, Ending, Episode

# The fields of a summary that add up over episodes.
COUNTS = (
    "ticks",
    "missed_ticks",
    "starved_ticks",
    "clipped_ticks",
    "outlier_ticks",
    "human_ticks",
    "fallback_ticks",
    "late_picture_ticks",
    "missing_picture_ticks",
    "late_chunks",
    "refused_chunks",
)


@dataclass(frozen=True)
class EpisodeSummary:
    """How an episode ended, how well it kept time, and how smooth its commands were."""

    index: int
    version: int
    ending: Ending
    success: bool
    env_return: float
    ticks: int
    missed_ticks: int
    starved_ticks: int
    late_chunks: int
    refused_chunks: int
    clipped_ticks: int
    outlier_ticks: int
    mean_square_accel: float
    mean_square_jerk: float
    lateness_us: Histogram
    inherited: bool = False  # from an earlier run, whose versions are not this one's
    is_experiment: bool = False  # its head tried choices that it would not deploy
    human_ticks: int = 0
    is_judged: bool = True  # false if neither the robot nor the operator said how it ended
    is_unscored: bool = False  # and a reward model was to, but has not
    is_marked: bool = False  # the operator has said how it ended
    detected: float | None = None  # the chance of success that the detector gave it
    is_detected: bool = False  # the detector has said how it ended, and nobody else
    lost_success: bool = False  # the robot reported success, and by the end no longer did
    fallback_ticks: int = 0
    late_picture_ticks: int = 0  # at which the head had an earlier frame's picture
    missing_picture_ticks: int = 0  # of those, the ones at which it was too old to act on
    robot: str = ""
    task: str = ""
    origin: str = ""  # in a fleet: an id that no other episode has, so that it arrives only once
    assignment: int | None = None  # and the number that decided its start
    course: str = ""  # see `course_of`
    latency_us: Histogram = field(default_factory=dict)  # but for the first, which is waited for
    step_us: Histogram = field(default_factory=dict)
    decisions: int = 0
    batched: int = 0  # the sizes of their batches, added up
    is_wall: bool = False  # the robot's clock, which in a fleet need not be the learner's
    # Real time, on either clock.
    inference_sec: float = 0.0  # its share of those batches
    step_sec: float = 0.0
    reset_sec: float = 0.0
    seconds: float = 0.0

    @property
    def number(self) -> int:
        """The one that decided its start."""
        return self.index if self.assignment is None else self.assignment

    @property
    def is_trial(self) -> bool:
        return self.ending in TRIAL_ENDINGS

    @property
    def has_outcome(self) -> bool:
        """A trial that counts as a success or a failure."""
        return self.is_trial and not self.is_unscored


def summarise_episode(
    episode: Episode,
    timing: TimingConfig,
    space: ActionSpace,
    measured: Mask,
    is_scored: bool = False,
) -> EpisodeSummary:
    """Smoothness is that of the executed commands, over the `measured` dimensions."""
    frames = episode.frames
    decisions = episode.decisions
    control_hz = timing.control_hz
    period_ns = SECOND_NS / control_hz
    actions = np.array([frame.executed for frame in frames]).reshape(len(frames), len(space.low))
    proposed = np.array([frame.proposed for frame in frames]).reshape(actions.shape)
    human = np.array([frame.controller == "human" for frame in frames], bool)
    local = np.array([frame.controller == "fallback" for frame in frames], bool)
    path = space.path(actions)[:, measured]
    is_changed = ~np.isclose(proposed, space.as_proposed(actions, proposed), atol=1e-6).all(axis=1)
    step_ns = sum(f.step_ns * (1 if f.steps is None else len(f.steps)) for f in frames)
    return EpisodeSummary(
        index=episode.index,
        version=episode.version,
        ending=episode.ending,
        success=bool(episode.success),
        env_return=sum(frame.reward for frame in frames),
        ticks=len(frames),
        missed_ticks=sum(bool(f.missed_steps) or f.lateness_ns > period_ns for f in frames),
        starved_ticks=sum(frame.controller == "hold" for frame in frames),
        late_chunks=episode.late_chunks,
        refused_chunks=episode.refused_chunks,
        clipped_ticks=int((is_changed & ~human & ~local).sum()),
        outlier_ticks=sum(frame.outlier for frame in frames),
        human_ticks=int(human.sum()),
        fallback_ticks=int(local.sum()),
        late_picture_ticks=sum(bool(frame.picture_age) for frame in frames),
        missing_picture_ticks=sum(bool(frame.missing_cameras) for frame in frames),
        is_experiment=episode.is_experiment,
        robot=episode.robot,
        task=episode.task,
        course=course_of(episode),
        is_judged=episode.success is not None,
        is_marked=episode.is_marked,
        detected=episode.detected,
        is_detected=episode.is_detected,
        lost_success=episode.had_success and not (episode.success or episode.is_marked),
        is_unscored=is_scored and episode.success is None,
        is_wall=timing.clock == "wall",
        mean_square_accel=_mean_square_derivative(path, 2, control_hz),
        mean_square_jerk=_mean_square_derivative(path, 3, control_hz),
        lateness_us=histogram(frame.lateness_ns for frame in frames),
        latency_us=histogram(d.latency_ns for d in decisions[1:] or decisions),
        step_us=histogram(frame.step_ns for frame in frames),
        decisions=len(decisions),
        batched=sum(decision.batch for decision in decisions),
        inference_sec=sum(d.inference_ns / d.batch for d in decisions) / SECOND_NS,
        step_sec=step_ns / SECOND_NS,
        reset_sec=episode.reset_ns / SECOND_NS,
        seconds=episode.duration_ns / SECOND_NS,
    )


def course_of(episode: Episode) -> str:
    """A checksum of what was seen, done and gained, which only an exact repeat shares."""
    parts = [part for decision in episode.decisions for part in (decision.state, decision.features)]
    parts += [frame.executed for frame in episode.frames]
    parts.append(np.array([frame.reward for frame in episode.frames]))
    return hashlib.sha256(np.concatenate(parts, dtype=np.float32).tobytes()).hexdigest()[:16]


def _mean_square_derivative(path: Array, order: int, control_hz: float) -> float:
    if len(path) <= order:
        return 0.0
    derivative = np.diff(path.astype(np.float64), order, axis=0) * control_hz**order
    return float(np.square(derivative).sum(axis=1).mean())
