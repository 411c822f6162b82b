"""The record of what the robot did. Recordings, learning and reports all read this."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from smoothrl.core.protocols import Array
from smoothrl.perception.observation import views_of
from smoothrl.perception.reduced_pictures import Reduced

Controller = Literal["policy", "reserve", "hold", "human", "fallback"]
Ending = Literal["terminated", "truncated", "cut_short", "discarded", "shadow"]
TRIAL_ENDINGS = ("terminated", "truncated")  # the others say nothing about the policy


@dataclass
class Frame:
    """One command sent to the robot. Actions are (A,)."""

    seq: int
    time_ns: int
    lateness_ns: int
    controller: Controller
    chunk: int | None  # the frame at which the chunk was requested; None when there was no row
    row: int | None
    reference: Array  # from the base, within the bounds
    proposed: Array  # with the head's correction
    executed: Array  # after the safety filter, the driver and any person; in shadow, never sent
    reward: float  # the environment's own
    outcome_fixed: bool = False
    goal_offset: Array | None = None
    outlier: bool = False  # it was sent late, or the driver was slow over it
    # With a local policy: the (steps, A) that it sent, and how many of them were missed ticks.
    # `executed` is then the command that it was given, or where it went while it had none.
    steps: Array | None = None
    missed_steps: int = 0
    step_ns: int = 0  # that a step of the driver took, in real time on either clock
    state: Array | None = None  # (S,) before the command, where the head reads every frame's
    observation: dict[str, Any] = field(
        default_factory=dict
    )  # before the command, unless it was left out
    # (J,), in units of the bound: the part of the correction that imitates.
    pull: Array | None = None
    # Where the head sees: its pictures, and the age in frames of the oldest.
    reduced: Reduced = field(default_factory=dict)
    picture_age: int | None = None
    missing_cameras: list[str] | None = None  # whose last picture was too old to act on
    visual: Array | None = None  # the learner's own encoding of `reduced`, which is not stored
    keypoints: Array | None = None  # likewise


@dataclass
class Decision:
    """One chunk that the base returned and the head corrected."""

    frame: int  # the frame observed, to which row 0 belongs
    latency_ns: int
    state: Array  # (S,)
    features: Array  # (F,)
    committed: Array  # (budget, A)
    reference: Array  # (H, A)
    previous: Array  # (A,), where the last correction ended, or its pace if the ramp is of speed
    history: Array  # (A,), a leaky sum of `previous` over the episode so far
    correction: Array  # (stride, A), in action units
    # (A,) or one 0: a person's, which is in `committed` and is added to the reference as it runs
    offset: Array = field(default_factory=lambda: np.zeros(1, np.float32))
    # Of a head that chooses: the number of its choice (1,) or its u (A,), and how likely that was.
    # `reference` is then its action, held, and the correction is zero.
    drawn: Array | None = None
    logprob: float | None = None
    legal: Array | None = None  # (choices,), where the robot masks some
    values: Array | None = None  # (N,): the critics' for the candidates, of which the best ran
    candidates: Array | None = None  # (N, budget + stride, A): their first rows
    visual: Array | None = None  # (visual_size,): what the head made of the pictures as it decided
    keypoints: Array | None = None  # (P,): what it made that from
    inference_ns: int = 0  # that the base took over its batch, in real time on either clock
    batch: int = 1
    server: str = ""  # which one answered, where there are several
    observation: dict[str, Any] = field(default_factory=dict)
    # (N, D), for the RL token. Only training records them.
    embeddings: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 0), np.float16))


@dataclass
class Episode:
    """Frames and decisions in order of frame.

    A truncated training episode ends with a decision on its last observation, of which no row
    ran. The learner bootstraps from it.
    """

    index: int
    seed: int
    version: int  # of the head; 0 is the base alone
    started_unix_ns: int
    robot: str = ""  # its name in a fleet
    task: str = ""  # its name, in a run of several
    prompt: str = ""
    ending: Ending = "cut_short"
    success: bool | None = None  # None if the robot never said
    is_marked: bool = False  # the operator has said how it ended
    detected: float | None = None  # the chance of success that the detector gave it
    is_detected: bool = False  # the detector has said how it ended, and nobody else
    had_success: bool = False  # at some frame, whether or not at the last
    choices: dict[str, float] = field(default_factory=dict)  # that the head made for it
    is_experiment: bool = False  # some of those were only being tried
    late_chunks: int = 0
    refused_chunks: int = 0
    reset_ns: int = 0  # in real time on either clock, as is the next
    duration_ns: int = 0
    damage: str | None = None  # why it was read only in part, if it was
    has_lost_images: bool = False  # to `logging.max_disk_gb`
    # Past that limit, this is stored in place of the embeddings. See `token.condense`.
    condensed: dict[str, Array] = field(default_factory=dict)
    # For viewers: `action_names`, `action_units`, `state_names` and `color_order`, where known.
    labels: dict[str, Any] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    pictures: dict[str, Any] = field(default_factory=dict)  # of how it ended, by camera

    def last_state(self) -> Array:
        states = [*(d.state for d in self.decisions), *(f.state for f in self.frames)]
        return next((s for s in reversed(states) if s is not None), np.zeros(0, np.float32))

    def observations(self) -> list[tuple[int, dict[str, Any]]]:
        """Those that were recorded, each with its frame, in order."""
        seen = {decision.frame: decision.observation for decision in self.decisions}
        seen |= {frame.seq: frame.observation for frame in self.frames if frame.observation}
        return sorted(seen.items())

    def views(self) -> dict[str, list[tuple[int, Any]]]:
        """For each camera, its pictures with their frames. `np.asarray` gives one's pixels."""
        views: dict[str, list[tuple[int, Any]]] = {}
        for frame, observation in [*self.observations(), (len(self.frames), self.pictures)]:
            for camera, picture in views_of(observation).items():
                seen = views.setdefault(camera, [])
                if seen and seen[-1][0] == frame:
                    seen[-1] = (frame, picture)
                else:
                    seen.append((frame, picture))
        return views
