"""How heads are learned, and which of them the robot gets."""

from typing import Annotated, Any, Literal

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
)
from smoothrl.core.head_spec import ResidualShape


class NoiseConfig(Section):
    start: Share = 0.15
    end: Share = 0.07
    episodes: Count = 250
    correlation: Share = 0.95


class SmoothnessConfig(Section):
    velocity: NonNegative = 0.0
    acceleration: NonNegative = 0.0
    jerk: NonNegative = 0.0


class TrainConfig(Section):
    algorithm: Literal["smoothrl"] = "smoothrl"
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    warmup_episodes: Some = 50
    start_from: Annotated[list[Name], PER_DIMENSION] = []
    episodes: Count = 250
    total_timesteps: Some | None = None
    reward: Literal["success", "env"] = "success"
    residual: ResidualShape = "ramp"
    residual_bound: Annotated[list[NonNegative], PER_DIMENSION] = [0.05]
    token_size: Annotated[Whole, Field(ge=0, le=1024)] = 16
    noise: NoiseConfig = NoiseConfig()
    anchor_weight: NonNegative = 0.25
    clone_weight: NonNegative = 5.0
    steadiness: NonNegative = 1.5
    smoothness: SmoothnessConfig = SmoothnessConfig()
    gamma: Rate = 0.99
    trace: Share = 0.95
    batch_size: Annotated[Whole, Field(ge=1, le=65_536)] = 128
    lr: Rate = 4e-4
    critic_lr: Rate = 1e-3
    actor_hidden: Layers = [64]
    critic_hidden: Layers = [32]
    critics: Annotated[Whole, Field(ge=1, le=64)] = 4
    critic_warmup_updates: Count = 200
    updates_per_episode: Some = 40
    replay_size: Some = 100_000
    skip_outliers: bool = False

    def total_episodes(self, inherited: int) -> int | None:
        """Inherited episodes stand in for the warm-up. None where training ends by frames."""
        return (
            None if self.total_timesteps else max(self.warmup_episodes, inherited) + self.episodes
        )

    @model_validator(mode="after")
    def _something_to_correct(self) -> "TrainConfig":
        if not any(self.residual_bound):
            raise ValueError("train.residual_bound must be above 0 in at least one dimension")
        return self


class EvalConfig(Section):
    episodes: Count = 200


class GateConfig(Section):
    episodes: Count = 0
    environment: Name | None = None
    kwargs: dict[str, Any] | None = None
    tolerance: Share = 0.1


class ReleaseConfig(Section):
    rule: Literal["episodes", "updates", "gain"] = "episodes"
    every: Some = 1
    gain: Positive = 0.05
    blend: Rate = 1.0
    note: Annotated[str, Field(max_length=1000)] = ""
    gate: GateConfig = GateConfig()
    canary_share: Annotated[Number, Field(ge=0, le=0.5)] = 0.0
    canary_episodes: Some = 20
    rollback_drop: Annotated[Number, Field(gt=0, lt=1)] | None = 0.2
    hold_episodes: Count = 20
