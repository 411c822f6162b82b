"""How heads are learned, and which of them the robot gets."""

from typing import Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import Field, model_validator

from smoothrl.core.config.fields import (
    PER_DIMENSION,
    Count,
    Layers,
    Name,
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
from smoothrl.core.spec import ResidualShape

Sampling = Literal["recency", "uniform", "priority", "robots"]
BatchSize = Annotated[Whole, Field(ge=1, le=65_536)]


class NoiseConfig(Section):
    start: Share = 0.15
    """For `residual` and `smoothrl`, the exploration's standard deviation, as a share of the
    bound. For `dqn`, the share of random actions. For `ppo` with a Box, the first and largest
    standard deviation, as a share of half the range."""
    end: Share = 0.07
    """What it falls to. For `ppo` with discrete actions, a share of random ones throughout."""
    episodes: Count = 250
    """The episodes after the warm-up over which it falls. It lifts a default of the next."""
    timesteps: Count | None = None
    """The frames over which it falls, in place of those episodes."""
    correlation: Share = 0.8
    """Between one chunk's noise and the next's; see [exploration](method.md#exploration). For
    `ppo`, [in some early episodes](from-scratch.md#ppo)."""

    def progress(self, episodes: int, frames: int) -> float:
        """From 0 to 1, after so many episodes since the warm-up, and so many frames in all."""
        done, length = (
            (episodes, self.episodes) if self.timesteps is None else (frames, self.timesteps)
        )
        return min(1, max(0, done / max(length, 1)))

    def level(self, episodes: int, frames: int) -> float:
        return self.start + self.progress(episodes, frames) * (self.end - self.start)


class StageConfig(Section):
    after_episodes: Count | None = None
    """`train.stages` is [a list](from-scratch.md#stages). A stage begins after this many training
    episodes,"""
    after_timesteps: Count | None = None
    """or after this many frames."""
    lr: Rate | None = None
    """`train.lr` from then on."""
    critic_lr: Rate | None = None
    """Likewise."""
    batch_size: BatchSize | None = None
    """Likewise."""
    noise: Share | None = None
    """Both `train.noise.start` and `end` from then on."""
    sampling: Sampling | None = None
    """`train.sampling` from then on."""

    @model_validator(mode="after")
    def _has_one_start(self) -> "StageConfig":
        if (self.after_episodes is None) == (self.after_timesteps is None):
            raise ValueError("each of train.stages needs either after_episodes or after_timesteps")
        return self


class SmoothnessConfig(Section):
    velocity: NonNegative = 0.0
    """The penalty on squared first differences of the corrected chunk, in units of the bound."""
    acceleration: NonNegative = 0.0
    """On second differences."""
    jerk: NonNegative = 0.0
    """On third differences."""


_STAGED = ("lr", "critic_lr", "batch_size", "noise", "sampling")


class TrainConfig(Section):
    algorithm: Name = "residual"
    """`residual` [corrects a base's continuous actions](method.md). So does `smoothrl`, [the
    paper's method](smoothrl.md), which a key that only it reads selects, with a warning. `ppo` and
    `dqn` [learn from scratch](from-scratch.md)."""
    kwargs: dict[str, Any] = {}
    """Passed to the learner of an algorithm that `module:attribute` names."""
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    """Decides starts, noise, simulated latency and the networks."""
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    """The learner's device: `cpu`, `cuda` or `cuda:N`."""
    warmup_episodes: Count = 50
    """Episodes before any update: of the base with noise, or for `ppo` and `dqn` of random
    actions."""
    start_from: Annotated[list[Name], PER_DIMENSION] = []
    """Run folders whose training episodes are copied in and learned from before the robot moves.
    They count toward the warm-up and `train.noise.episodes`. Robot, base and timing must be the
    same, and for `smoothrl` the bound."""
    demos: Annotated[list[Name], PER_DIMENSION] = []
    """[The demonstrations](demonstrations.md) that the base was cloned from: LeRobot datasets,
    robomimic HDF5 files, or folders of `.npz`. They never count as episodes."""
    episodes: Count = 250
    """Episodes after the warm-up."""
    total_timesteps: Some | None = None
    """Ends training after this many frames instead, warm-up included. `train.episodes` lifts a
    default one, or as an argument the file's."""
    reward: Literal["success", "env"] = "success"
    """`success` pays 1 at the end of a successful episode. `env` is the environment's own reward.
    Prefer `success` where there is one: a dense return that mostly depends on the start hides what
    the head changed."""
    residual: ResidualShape = "ramp"
    """`ramp` is one value per dimension and chunk. `per_frame` is one for every frame."""
    residual_bound: Annotated[
        Annotated[list[NonNegative], PER_DIMENSION] | Literal["auto"],
        or_auto("train.residual_bound", "numbers"),
    ] = "auto"
    """The largest correction, per dimension, in action units. 0 leaves a dimension alone.
    [`auto`](method.md#the-bound) is for simulations."""
    token_size: Annotated[Whole, Field(ge=0, le=1024)] = 16
    """The size of the [RL token](method.md#learning-from-pixels). 0 leaves embeddings unused."""
    noise: NoiseConfig = NoiseConfig()
    anchor_weight: NonNegative = 0.1
    """The pull toward no correction."""
    clone_weight: NonNegative = 5.0
    """The pull toward what a person did, in its place."""
    steadiness: NonNegative = 1.5
    """The pull toward the previous chunk's correction."""
    smoothness: SmoothnessConfig = SmoothnessConfig()
    gamma: Rate = 0.95
    """The discount for each stride. For `residual`, it is for each thirtieth of an episode if that
    is longer, and so is `train.trace`."""
    trace: Share = 0.75
    """λ: how far a target goes by what really followed. 0 is one-step TD, and 1 the episode's
    outcome."""
    batch_size: BatchSize = 512
    """Transitions in an update. `residual` deals them out among its critics."""
    lr: Rate = 2e-3
    """The learning rate of the actor, or of `dqn`'s one network."""
    critic_lr: Rate = 2e-3
    """That of the critics."""
    actor_hidden: Layers = [64, 64]
    """Hidden layers. The paper's are `[512, 512, 512]`."""
    critic_hidden: Layers = [64, 64]
    """Hidden layers of each critic."""
    critics: Annotated[Whole, Field(ge=1, le=64)] = 4
    """The size of the ensemble."""
    critic_warmup_updates: Count = 200
    """Updates of the critics alone, at the end of the warm-up."""
    updates_per_episode: Annotated[
        Some | Literal["auto"], or_auto("train.updates_per_episode", "a whole number")
    ] = "auto"
    """Critic updates after each episode. The actor has half as many. `auto` is 40 for every 40
    transitions that the episode had, at least 40 and at most 120."""
    replay_size: Some = 300_000
    """The most recent transitions kept in memory. `residual` has one for each frame."""
    skip_outliers: bool = False
    """Leaves out transitions that span a frame with [outlying timing](safety.md#monitors)."""
    sampling: Sampling = "recency"
    """How replay is drawn: `recency`, `uniform`, `priority` by error, or evenly across `robots`."""
    stages: Annotated[list[StageConfig], Field(max_length=100)] = []
    init_from: Name | None = None
    """For `ppo` and `dqn`: a run whose last weights and normalisation this one starts with."""
    renormalise: bool = False
    """Estimates that normalisation [afresh](from-scratch.md#from-a-simulation-to-a-device) in the
    warm-up."""
    anneal: bool = False
    """For `ppo` and `dqn`: the learning rates fall over the run, to a tenth."""
    rollout_steps: Some = 128
    """The least steps in an update. It also waits for as many episodes as there are
    robots."""
    epochs: Annotated[Whole, Field(ge=1, le=1000)] = 10
    """Passes over those steps."""
    clip: Rate = 0.2
    """How far one update may change an action's probability, as a share."""
    entropy_weight: NonNegative = 0.02
    """The reward for staying undecided."""
    policy_stale_threshold: Count = 3
    """An episode from more than this many versions ago is dropped, and counted."""
    updates_per_step: Annotated[Positive, Field(le=100)] = 0.5
    """Updates for each new step."""

    def stated_bound(self, size: int) -> NDArray[Any] | None:
        """(size,), or None for `auto`."""
        bound = self.residual_bound
        return None if bound == "auto" else per_dimension(bound, size, "train.residual_bound")

    def updates_after(self, transitions: int) -> int:
        stated = self.updates_per_episode
        return 40 * min(max(transitions // 40, 1), 3) if stated == "auto" else stated

    def at(self, episodes: int, frames: int) -> "TrainConfig":
        """With the stages that have begun after so many training episodes and frames."""
        changes: dict[str, Any] = {}
        for stage in self.stages:
            if episodes >= (stage.after_episodes or 0) and frames >= (stage.after_timesteps or 0):
                changes |= {k: v for k, v in stage if v is not None and k in _STAGED}
        if "noise" in changes:
            changes["noise"] = self.noise.model_copy(
                update=dict.fromkeys(("start", "end"), changes["noise"])
            )
        return self.model_copy(update=changes) if changes else self

    def total_episodes(self, inherited: int) -> int | None:
        """Inherited episodes stand in for the warm-up. None where training ends by frames."""
        return (
            None if self.total_timesteps else max(self.warmup_episodes, inherited) + self.episodes
        )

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
            starts = [start for stage in self.stages if (start := getattr(stage, key)) is not None]
            if starts != sorted(set(starts)):
                raise ValueError(f"train.stages must be in order, each with a later {key}")
        return self


class EvalConfig(Section):
    episodes: Count = 200
    """Trials of the base, and of the final policy. 0 skips both."""


class GateConfig(Section):
    episodes: Count = 0
    """Trials in simulation before a version may reach the robot."""
    environment: Name | None = None
    """That simulation, named as in `environment.name`. Hardware must state it. Without it: the
    run's own."""
    kwargs: dict[str, Any] | None = None
    """Passed to it. Without them, the run's own simulation gets the run's."""
    tolerance: Share = 0.1
    """How far a version may fall short of the best so far: in success rate, or as a share of the
    return."""


class ReleaseConfig(Section):
    rule: Literal["episodes", "updates", "gain"] = "episodes"
    """Publish by `episodes`, `updates` or `gain`."""
    every: Some = 1
    """That many episodes, or critic updates."""
    gain: Positive = 0.05
    """The rise in the mean of the last 20 episodes."""
    blend: Rate = 1.0
    """How far a version goes from the last one's weights toward the learner's."""
    note: Annotated[str, Field(max_length=1000)] = ""
    """Stored with each version."""
    gate: GateConfig = GateConfig()
    canary_share: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    """The share of agents or episodes, up to 0.5, that try a new version first."""
    canary_episodes: Some = 20
    """The episodes on each side of that comparison."""
    rollback_drop: Annotated[Number, Field(gt=0, lt=1)] | None = 0.2
    """How much worse, as a share, a version must be to be rolled back. `null` never rolls back.
    That is the default for `ppo` and `dqn` in a simulation."""
    hold_episodes: Count = 20
    """How long the robot stays on the last good version after that."""
