"""How heads are learned, and which of them the robot gets."""

from typing import Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import Field, model_validator

from smoothrl.config.schema.fields import (
    PER_DIMENSION,
    Count,
    Layers,
    Name,
    Names,
    NonNegative,
    Number,
    Positive,
    Rate,
    Section,
    Share,
    Some,
    Whole,
    or_auto,
    per_dimension,
)

ResidualShape = Literal["ramp", "per_frame"]

BatchSize = Annotated[Whole, Field(ge=1, le=65_536)]


class NoiseConfig(Section):
    """`train.noise`: the exploration noise, which falls linearly from `start` to `end`."""

    start: Share = 0.15
    end: Share = 0.07
    episodes: Count = 250
    timesteps: Count | None = None
    correlation: Share = 0.8

    def progress(self, episodes: int, frames: int) -> float:
        """From 0 to 1, after so many episodes since the warm-up, and so many frames in all."""
        if self.timesteps is None:
            share = episodes / max(self.episodes, 1)
        else:
            share = frames / max(self.timesteps, 1)
        return min(1, max(0, share))

    def level(self, episodes: int, frames: int) -> float:
        return self.start + self.progress(episodes, frames) * (self.end - self.start)


class StageConfig(Section):
    """One of `train.stages`: settings that hold from some point in training on."""

    after_episodes: Count | None = None
    after_timesteps: Count | None = None
    lr: Rate | None = None
    critic_lr: Rate | None = None
    batch_size: BatchSize | None = None
    noise: Share | None = None

    @model_validator(mode="after")
    def _has_one_start(self) -> "StageConfig":
        if (self.after_episodes is None) == (self.after_timesteps is None):
            raise ValueError("each of train.stages needs either after_episodes or after_timesteps")
        return self


class SmoothnessConfig(Section):
    """`train.smoothness`: the weights of the paper's penalties on a corrected chunk."""

    velocity: NonNegative = 0.0
    acceleration: NonNegative = 0.0
    jerk: NonNegative = 0.0


# `gamma: auto` is 1 - 1 / horizon, and the horizon grows with the data.
_MIN_HORIZON_STEPS = 50
_MAX_HORIZON_STEPS = 1000
_FRAMES_PER_HORIZON_STEP = 300

# `rollout_steps: auto` is a share of the steps so far.
_MIN_ROLLOUT_STEPS = 128
_MAX_ROLLOUT_STEPS = 16_384
_ROLLOUTS_SO_FAR = 64

# `updates_per_episode: auto` is a round of updates for every so many transitions.
_UPDATES_PER_ROUND = 40
_TRANSITIONS_PER_ROUND = 20
_MAX_ROUNDS = 3  # so that the learner keeps up with long episodes

_MAX_MINUTES = 525_600  # a year
_MAX_BATCH_FACTOR = 4  # with more tasks, batches grow no further
_STAGED = ("lr", "critic_lr", "batch_size", "noise")


def batch_factor(tasks: int) -> int:
    """Batches are this much larger and rarer, so that each task's share is as in its own run."""
    return min(max(tasks, 1), _MAX_BATCH_FACTOR)


class TrainConfig(Section):
    """`train`: the algorithm, its data and its hyperparameters."""

    algorithm: Name = "residual"
    kwargs: dict[str, Any] = {}
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    warmup_episodes: Count = 10
    start_from: Names = []
    demos: Names = []
    episodes: Count = 90
    total_timesteps: Some | None = None
    minutes: Annotated[Positive, Field(le=_MAX_MINUTES)] | None = None
    reward: Literal["success", "env"] = "success"
    residual: ResidualShape = "ramp"
    residual_bound: Annotated[
        Annotated[list[NonNegative], PER_DIMENSION] | Literal["auto"],
        or_auto("train.residual_bound", "numbers"),
    ] = "auto"
    ignore: Names = []
    token_size: Annotated[Whole, Field(ge=0, le=1024)] = 16
    noise: NoiseConfig = NoiseConfig()
    anchor_weight: NonNegative = 0.1
    clone_weight: NonNegative = 5.0
    steadiness: NonNegative = 1.5
    smoothness: SmoothnessConfig = SmoothnessConfig()
    gamma: Annotated[Rate | Literal["auto"], or_auto("train.gamma", "a number up to 1")] = 0.95
    trace: Share = 0.75
    batch_size: BatchSize = 512
    lr: Rate = 2e-3
    critic_lr: Rate = 2e-3
    actor_hidden: Layers = [64, 64]
    critic_hidden: Layers = [64, 64]
    critics: Annotated[Whole, Field(ge=1, le=64)] = 4
    critic_warmup_updates: Count = 200
    updates_per_episode: Annotated[
        Some | Literal["auto"], or_auto("train.updates_per_episode", "a whole number")
    ] = "auto"
    replay_size: Some = 300_000
    stages: Annotated[list[StageConfig], Field(max_length=100)] = []
    init_from: Name | None = None
    renormalise: bool = False
    anneal: bool = False
    rollout_steps: Annotated[
        Some | Literal["auto"], or_auto("train.rollout_steps", "a whole number")
    ] = 128
    epochs: Annotated[Whole, Field(ge=1, le=1000)] = 10
    clip: Rate = 0.2
    entropy_weight: NonNegative = 0.02
    policy_stale_threshold: Count = 3
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.5

    def stated_bound(self, size: int) -> NDArray[Any] | None:
        """(size,), or None for `auto`."""
        bound = self.residual_bound
        return None if bound == "auto" else per_dimension(bound, size, "train.residual_bound")

    def discount(self, frames: int = 0) -> float:
        """`gamma` after so many frames. A far horizon takes more data to learn than a near one."""
        if self.gamma != "auto":
            return self.gamma
        horizon = frames / _FRAMES_PER_HORIZON_STEP
        return 1 - 1 / min(max(horizon, _MIN_HORIZON_STEPS), _MAX_HORIZON_STEPS)

    def rollout_at(self, steps: int) -> int:
        """`rollout_steps` after so many steps. Late gains are small beside one episode's luck."""
        if self.rollout_steps != "auto":
            return self.rollout_steps
        return min(max(steps // _ROLLOUTS_SO_FAR, _MIN_ROLLOUT_STEPS), _MAX_ROLLOUT_STEPS)

    def updates_after(self, transitions: int, tasks: int = 1) -> int:
        """`updates_per_episode` after an episode of so many transitions."""
        if self.updates_per_episode != "auto":
            return self.updates_per_episode
        rounds = min(max(transitions // _TRANSITIONS_PER_ROUND, 1), _MAX_ROUNDS)
        return _UPDATES_PER_ROUND * rounds // batch_factor(tasks)

    def at(self, episodes: int, frames: int) -> "TrainConfig":
        """With the stages that have begun after so many training episodes and frames."""
        changes: dict[str, Any] = {}
        for stage in self.stages:
            if episodes >= (stage.after_episodes or 0) and frames >= (stage.after_timesteps or 0):
                changes |= {k: v for k, v in stage if v is not None and k in _STAGED}
        if self.gamma == "auto":
            changes["gamma"] = self.discount(frames)
        if "noise" in changes:
            level = changes["noise"]
            changes["noise"] = self.noise.model_copy(update={"start": level, "end": level})
        return self.model_copy(update=changes) if changes else self

    def total_episodes(self, inherited: int) -> int | None:
        """Inherited episodes stand in for the warm-up. None where training ends by frames."""
        count = max(self.warmup_episodes, inherited) + self.episodes
        return None if self.total_timesteps else count

    @model_validator(mode="after")
    def _something_to_correct(self) -> "TrainConfig":
        if not any(self.residual_bound):
            raise ValueError("train.residual_bound must be above 0 in at least one dimension")
        if self.renormalise and not (self.init_from and self.warmup_episodes):
            raise ValueError(
                "train.renormalise measures the inputs of train.init_from's head in the warm-up; "
                "name that run, and set train.warmup_episodes to 10 or so"
            )
        for key in ("after_episodes", "after_timesteps"):
            stated = [getattr(stage, key) for stage in self.stages]
            starts = [start for start in stated if start is not None]
            if starts != sorted(set(starts)):
                raise ValueError(f"train.stages must be in order, each with a later {key}")
        return self


class EvalConfig(Section):
    """`eval`: the trials of the base before training, and of the final head after it."""

    episodes: Count = 200


class GateConfig(Section):
    """`release.gate`: trials in a simulation that a version must pass to reach the robot."""

    episodes: Count = 0
    environment: Name | None = None
    kwargs: dict[str, Any] | None = None
    tolerance: Share = 0.1


class ReleaseConfig(Section):
    """`release`: when a version is published, and what may hold it back or undo it."""

    every: Some = 1
    note: Annotated[str, Field(max_length=1000)] = ""
    gate: GateConfig = GateConfig()
    canary_share: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    canary_episodes: Some = 20
    rollback_drop: Annotated[Number, Field(gt=0, lt=1)] | None = 0.2
    hold_episodes: Count = 20
