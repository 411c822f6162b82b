"""An episode in a few numbers, which is all that progress displays and summaries need."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from smoothrl.core.interfaces import Array, Mask
from smoothrl.core.ledger import TRIAL_ENDINGS, Ending, Episode
from smoothrl.core.timing import SECOND_NS

# The fields of a digest that add up over episodes.
COUNTS = (
    "ticks",
    "missed_ticks",
    "starved_ticks",
    "clipped_ticks",
    "outlier_ticks",
    "human_ticks",
    "fallback_ticks",
    "late_chunks",
    "refused_chunks",
)


@dataclass(frozen=True)
class Digest:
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
    lateness_us: dict[str, int]  # a histogram, keyed by each bin's upper edge
    inherited: bool = False  # from an earlier run, whose versions are not this one's
    human_ticks: int = 0
    is_judged: bool = True  # false if neither the robot nor the operator said how it ended
    is_unscored: bool = False  # and a reward model was to, but has not
    fallback_ticks: int = 0
    robot: str = ""
    origin: str = ""  # in a fleet: an id that no other episode has, so that it arrives only once
    ticket: int | None = None  # and the number that decided its start

    @property
    def is_trial(self) -> bool:
        return self.ending in TRIAL_ENDINGS

    @property
    def has_outcome(self) -> bool:
        """A trial that counts as a success or a failure."""
        return self.is_trial and not self.is_unscored


def digest(episode: Episode, control_hz: float, is_delta: Mask, measured: Mask) -> Digest:
    """Smoothness is that of the executed commands, over the `measured` dimensions."""
    frames, period_ns = episode.frames, SECOND_NS / control_hz
    actions = np.reshape([frame.executed for frame in frames], (len(frames), len(is_delta)))
    proposed = np.reshape([frame.proposed for frame in frames], actions.shape)
    human = np.array([frame.controller == "human" for frame in frames], bool)
    local = np.array([frame.controller == "fallback" for frame in frames], bool)
    path = np.where(is_delta, actions.cumsum(axis=0), actions)[:, measured]
    return Digest(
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
        clipped_ticks=int((~np.isclose(proposed, actions).all(axis=1) & ~human & ~local).sum()),
        outlier_ticks=sum(frame.outlier for frame in frames),
        human_ticks=int(human.sum()),
        fallback_ticks=int(local.sum()),
        robot=episode.robot,
        is_judged=episode.success is not None,
        mean_square_accel=_mean_square_derivative(path, 2, control_hz),
        mean_square_jerk=_mean_square_derivative(path, 3, control_hz),
        lateness_us=dict(Counter(str(_bin_us(frame.lateness_ns)) for frame in frames)),
    )


def _mean_square_derivative(path: Array, order: int, control_hz: float) -> float:
    if len(path) <= order:
        return 0.0
    derivative = np.diff(path.astype(np.float64), order, axis=0) * control_hz**order
    return float(np.square(derivative).sum(axis=1).mean())


def _bin_us(lateness_ns: int) -> int:
    """Microseconds, rounded up to two significant digits."""
    lateness_us = math.ceil(lateness_ns / 1000)
    width: int = 10 ** max(0, len(str(lateness_us)) - 2)
    return math.ceil(lateness_us / width) * width
