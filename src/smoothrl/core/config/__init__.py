"""The one config schema. docs/configuration.md describes every key."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from smoothrl.core.config.fields import PER_DIMENSION, Name, Section
from smoothrl.core.config.guidance import InterventionConfig, RewardModelConfig
from smoothrl.core.config.learning import EvalConfig, NoiseConfig, ReleaseConfig, TrainConfig
from smoothrl.core.config.operation import (
    ControlConfig,
    LoggingConfig,
    MonitorsConfig,
    SafetyConfig,
)
from smoothrl.core.config.parts import (
    ActionsConfig,
    AsyncConfig,
    EnvironmentConfig,
    InputConfig,
    LatencyConfig,
    ModelConfig,
    TimingConfig,
)

__all__ = [
    "HARDWARE_DEFAULTS",
    "ActionsConfig",
    "AsyncConfig",
    "Config",
    "ControlConfig",
    "InputConfig",
    "InterventionConfig",
    "LatencyConfig",
    "LoggingConfig",
    "ModelConfig",
    "MonitorsConfig",
    "NoiseConfig",
    "ReleaseConfig",
    "RewardModelConfig",
    "TimingConfig",
    "TrainConfig",
]


class Config(Section):
    environment: EnvironmentConfig
    model: ModelConfig
    timing: TimingConfig = TimingConfig()
    train: TrainConfig = TrainConfig()
    intervention: InterventionConfig = InterventionConfig()
    reward_model: RewardModelConfig = RewardModelConfig()
    eval: EvalConfig = EvalConfig()
    async_: AsyncConfig = Field(AsyncConfig(), alias="async")
    safety: SafetyConfig = SafetyConfig()
    monitors: MonitorsConfig = MonitorsConfig()
    release: ReleaseConfig = ReleaseConfig()
    control: ControlConfig = ControlConfig()
    logging: LoggingConfig = LoggingConfig()
    python_path: Annotated[list[Name], PER_DIMENSION] = []

    @model_validator(mode="after")
    def _hardware_assumes_nothing(self) -> "Config":
        if self.control.operator and self.timing.clock != "wall" and self.environment.sim:
            raise ValueError("control.operator needs timing.clock: wall")
        if self.reward_model.path and self.train.reward != "success":
            raise ValueError("a reward model judges success; leave out train.reward=env")
        if self.environment.sim:
            return self
        if self.timing.clock != "wall":
            raise ValueError("hardware (environment.sim: false) needs timing.clock: wall")
        stated = {
            "environment.action_mode": "action_mode" in self.environment.model_fields_set,
            "safety.low": self.safety.low is not None,
            "safety.high": self.safety.high is not None,
            "safety.max_step": self.safety.max_step is not None,
            "train.residual_bound": "residual_bound" in self.train.model_fields_set,
        }
        if missing := [key for key, is_stated in stated.items() if not is_stated]:
            raise ValueError(f"hardware (environment.sim: false) must state {', '.join(missing)}")
        if self.release.gate.episodes and not self.release.gate.environment:
            raise ValueError(
                "release.gate runs off the robot; name a simulation in release.gate.environment"
            )
        return self

    def to_message(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


# What `environment.sim: false` changes in the defaults. A simulation may well repeat a picture or
# a state exactly, and a real sensor does not.
HARDWARE_DEFAULTS: dict[str, dict[str, Any]] = {
    "timing": {"clock": "wall"},
    "eval": {"episodes": 20},
    "safety": {"watchdog_sec": 0.5},
    "monitors": {"idle_share": 0.95, "stuck_sec": 3.0, "stale_frame_sec": 1.0},
    "control": {"operator": True},
}
