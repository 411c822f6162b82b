"""The one config schema. What each key means is in docs/configuration.md, and only there."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from smoothrl.config import secrets

# ruff: noqa: F401 (the sections are imported from here)
from smoothrl.config.schema.deployment import FleetConfig, LocalConfig, RealtimeConfig
from smoothrl.config.schema.fields import PER_DIMENSION, Name, Names, Section
from smoothrl.config.schema.learning import EvalConfig, NoiseConfig, ReleaseConfig, TrainConfig
from smoothrl.config.schema.operation import (
    ControlConfig,
    InterventionConfig,
    LoggingConfig,
    MonitorsConfig,
    RewardModelConfig,
    SafetyConfig,
)
from smoothrl.config.schema.parts import (
    ActionsConfig,
    AsyncConfig,
    EnvironmentConfig,
    InputConfig,
    LatencyConfig,
    ModelConfig,
    TaskConfig,
    TimingConfig,
)


class Config(Section):
    """Every setting of a run, checked, with the rules that span several sections."""

    environment: EnvironmentConfig
    model: ModelConfig = ModelConfig()
    timing: TimingConfig = TimingConfig()
    train: TrainConfig = TrainConfig()
    intervention: InterventionConfig = InterventionConfig()
    reward_model: RewardModelConfig = RewardModelConfig()
    eval: EvalConfig = EvalConfig()
    async_: AsyncConfig = Field(AsyncConfig(), alias="async")
    fleet: FleetConfig = FleetConfig()
    local: LocalConfig = LocalConfig()
    realtime: RealtimeConfig = RealtimeConfig()
    safety: SafetyConfig = SafetyConfig()
    monitors: MonitorsConfig = MonitorsConfig()
    release: ReleaseConfig = ReleaseConfig()
    control: ControlConfig = ControlConfig()
    logging: LoggingConfig = LoggingConfig()
    python_path: Names = []

    @property
    def steps_per_frame(self) -> int:
        """More than one where a local policy runs at a rate of its own."""
        return self.local.steps_per_frame(self.timing.control_hz)

    @property
    def has_detector(self) -> bool:
        """Whether a detector learns the operator's verdicts, in one robot's training."""
        is_by_operator = self.control.operator and not self.reward_model.path
        return is_by_operator and self.train.reward == "success" and self.reward_model.detector

    @property
    def is_fleet(self) -> bool:
        """Whether robots reach the learner through its control port."""
        if self.async_.rollout_workers != 1 or self.async_.inference_workers != 1:
            return True
        if self.environment.num_envs > 1 and self.timing.clock == "wall":
            return True
        return bool(self.fleet.redis_url)

    @model_validator(mode="before")
    @classmethod
    def _its_secrets_stay_unseen(cls, stated: Any) -> Any:
        secrets.remember(stated)
        return stated

    @model_validator(mode="after")
    def _local_steps_fill_a_frame(self) -> "Config":
        stated = self.local.control_hz
        fitting = self.steps_per_frame * self.timing.control_hz
        if self.local.policy and self.environment.paces_itself:
            raise ValueError(
                "local.policy sets the rate of steps; leave out environment.paces_itself"
            )
        if stated and not self.local.policy:
            raise ValueError("local.control_hz is the rate of local.policy; name one")
        if stated and abs(stated - fitting) > 1e-6 * stated:
            raise ValueError(
                "local.control_hz must be a whole multiple of timing.control_hz, such as "
                f"{fitting:g}"
            )
        return self

    @model_validator(mode="after")
    def _ros_is_one_robot_in_real_time(self) -> "Config":
        if not self.environment.is_live:
            return self
        if self.timing.clock != "wall":
            raise ValueError(
                "a ROS robot does not wait, even in simulation; set timing.clock: wall"
            )
        if self.environment.num_envs > 1 or self.async_.rollout_workers > 1:
            raise ValueError(
                "environment.num_envs and async.rollout_workers above 1 would all command the same "
                "ROS topics; give each robot a 'smoothrl agent'"
            )
        return self

    @model_validator(mode="after")
    def _only_simulations_multiply(self) -> "Config":
        if self.environment.num_envs == 1 and self.async_.rollout_workers <= 1:
            return self
        many = "environment.num_envs and async.rollout_workers above 1"
        if not self.environment.sim:
            raise ValueError(f"{many} are for simulations; give each robot a 'smoothrl agent'")
        if self.intervention.is_device or self.safety.estop_input or self.control.operator:
            raise ValueError(
                f"{many} cannot share one person; leave out intervention.source, "
                "safety.estop_input and control.operator"
            )
        return self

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
        if self.release.gate.episodes and not self.release.gate.environment:
            raise ValueError(
                "release.gate runs off the robot; name a simulation in release.gate.environment"
            )
        return self

    def unstated_for_hardware(self, is_discrete: bool, corrects: bool) -> str | None:
        """A message that names the keys which hardware must state and this config does not."""
        if self.environment.sim:
            return None
        stated = {
            "environment.action_mode": "action_mode" in self.environment.model_fields_set,
            "safety.low": self.safety.low is not None,
            "safety.high": self.safety.high is not None,
            "safety.max_step": self.safety.max_step is not None,
            "train.residual_bound": self.train.residual_bound != "auto",
        }
        if is_discrete:
            stated = {}  # none of them means anything for discrete actions
        if not corrects:
            stated.pop("train.residual_bound", None)
            stated["timing.budget"] = "budget" in self.timing.model_fields_set
        missing = [key for key, is_stated in stated.items() if not is_stated]
        if not missing:
            return None
        message = f"hardware (environment.sim: false) must state {', '.join(missing)}"
        if missing == ["train.residual_bound"]:
            message += (
                "; 'smoothrl check' recommends one, and a trained run has its own in spec.json"
            )
        return message

    def to_message(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)
