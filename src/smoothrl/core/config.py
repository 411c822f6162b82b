"""The one config schema. docs/configuration.md describes every key."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from smoothrl.core.head_spec import ResidualShape
from smoothrl.core.timing import Timing


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Number = Annotated[float, BeforeValidator(_no_flag)]
Whole = Annotated[int, BeforeValidator(_no_flag)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Rate = Annotated[Number, Field(gt=0, le=1)]
Count = Annotated[Whole, Field(ge=0, le=10**9)]
Milliseconds = Annotated[Number, Field(ge=0, le=600_000)]
Seconds = Annotated[Number, Field(gt=0, le=10**6)]
Layers = Annotated[list[Annotated[Whole, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)]
Side = Annotated[Whole, Field(ge=1, le=4096)]
Name = Annotated[str, Field(min_length=1)]

# One value for all action dimensions, or one for each.
_PER_DIMENSION = BeforeValidator(_as_list)
Numbers = Annotated[list[Number], _PER_DIMENSION, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EnvironmentConfig(Section):
    name: Name
    kwargs: dict[str, Any] = {}
    num_envs: Literal[1] = 1
    sim: bool = True
    action_mode: Annotated[list[Literal["position", "delta"]], _PER_DIMENSION] = ["position"]
    prompt: str | None = None
    max_frames: Annotated[Whole, Field(ge=1, le=10**6)] = 10_000
    end_on_success: bool = False

    @model_validator(mode="after")
    def _custom_robot_says_what_it_is(self) -> "EnvironmentConfig":
        if (":" in self.name or self.name == "lerobot") and "sim" not in self.model_fields_set:
            raise ValueError(
                f"environment.sim must be stated for {self.name}: "
                "true for a simulation, false for hardware"
            )
        return self


class InputConfig(Section):
    """How one of the base's inputs is made from the robot's observation."""

    source: Annotated[list[Name], _PER_DIMENSION, Field(min_length=1, alias="from")]
    columns: list[Count] = []
    scale: Numbers = [1]
    offset: Numbers = [0]
    size: Annotated[list[Side], Field(min_length=2, max_length=2)] | None = None
    pad: bool = False
    layout: Literal["hwc", "chw"] | None = None
    dtype: Literal["uint8", "float32"] | None = None


class ActionsConfig(Section):
    """The robot's action is scale * the base's columns + offset, plus the state where relative."""

    columns: list[Count] = []
    scale: Numbers = [1]
    offset: Numbers = [0]
    relative_to: Name | None = None
    relative: Annotated[list[bool], _PER_DIMENSION] = [True]

    @model_validator(mode="after")
    def _invertible(self) -> "ActionsConfig":
        if not all(self.scale):
            raise ValueError("model.actions.scale must not be 0")
        return self


class ModelConfig(Section):
    path: Name
    kwargs: dict[str, Any] = {}
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    inference_backend: Literal["auto", "openpi", "lerobot", "folder", "callable"] = "auto"
    inputs: dict[str, Any] = {}
    actions: ActionsConfig = ActionsConfig()
    seam_frames: Annotated[Whole, Field(ge=0, le=1000)] | None = None
    first_samples: Annotated[Whole, Field(ge=1, le=64)] = 1
    encoder: Name = "auto"
    encoder_size: Annotated[Side, Field(ge=16)] = 112
    jpeg_quality: Annotated[Whole, Field(ge=1, le=100)] | None = None
    ca_file: Name | None = None
    connect_timeout_sec: Seconds = 120.0

    @property
    def flat_inputs(self) -> dict[tuple[str, ...], InputConfig]:
        return dict(_recipes(self.inputs, ()))

    @model_validator(mode="after")
    def _inputs_are_recipes(self) -> "ModelConfig":
        list(_recipes(self.inputs, ()))
        return self


def _recipes(
    inputs: dict[str, Any], parents: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], InputConfig]]:
    """A value is the robot's key, a list of them, a recipe with `from`, or a map of more."""
    options = {field.alias or name for name, field in InputConfig.model_fields.items()}
    for key, value in inputs.items():
        path = (*parents, key)
        if isinstance(value, dict) and value and not options & value.keys():
            yield from _recipes(value, path)
            continue
        try:
            yield (
                path,
                InputConfig.model_validate(value if isinstance(value, dict) else {"from": value}),
            )
        except ValidationError as failure:
            error = failure.errors()[-1]
            name = ".".join(["model.inputs", *path, str(error["loc"][0])])
            if error["type"] == "extra_forbidden":
                raise ValueError(
                    f"unknown key {name}; the keys there are {', '.join(sorted(options))}"
                ) from None
            raise ValueError(f"{name}: {error['msg'].lower()}") from None


class LatencyConfig(Section):
    """Uniform in [low, high], or log-normal with a mean and std, plus occasional spikes."""

    low: Milliseconds | None = None
    high: Milliseconds | None = None
    mean: Milliseconds | None = None
    std: Milliseconds = 0.0
    spike_rate: Share = 0.0
    spike: Milliseconds = 0.0

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_a_fixed_latency(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"mean": value}

    @model_validator(mode="after")
    def _one_distribution(self) -> "LatencyConfig":
        if self.mean is None:
            valid = self.low is not None and self.high is not None and self.low <= self.high
            valid = valid and not self.std
        else:
            valid = self.low is None and self.high is None and (self.mean > 0 or not self.std)
        if not valid:
            raise ValueError(
                "timing.latency_ms must be a number, {low: L, high: H} with L <= H, "
                "or {mean: M, std: S} with M > 0"
            )
        return self


class TimingConfig(Section):
    clock: Literal["virtual", "wall"] = "virtual"
    control_hz: Annotated[Number, Field(ge=0.01, le=2000)] = 30.0
    budget: Annotated[Whole, Field(ge=0, le=1000)] = 6
    stride: Annotated[Whole, Field(ge=1, le=1000)] | None = None
    latency_ms: LatencyConfig | None = None

    @model_validator(mode="after")
    def _stride_covers_budget(self) -> "TimingConfig":
        if self.stride is not None and self.stride < self.budget:
            raise ValueError(
                f"timing.stride ({self.stride}) must be at least timing.budget ({self.budget}); "
                "leave it out to make them equal"
            )
        return self

    @property
    def frames(self) -> Timing:
        return Timing(self.control_hz, self.budget, self.stride or max(self.budget, 1))


class NoiseConfig(Section):
    start: Share = 0.14
    end: Share = 0.06
    episodes: Count = 250
    correlation: Share = 0.7


class SmoothnessConfig(Section):
    velocity: NonNegative = 0.0
    acceleration: NonNegative = 0.0
    jerk: NonNegative = 0.0


class TrainConfig(Section):
    algorithm: Literal["smoothrl"] = "smoothrl"
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    warmup_episodes: Annotated[Count, Field(ge=1)] = 50
    episodes: Count = 250
    total_timesteps: Annotated[Count, Field(ge=1)] | None = None
    reward: Literal["success", "env"] = "success"
    residual: ResidualShape = "ramp"
    residual_bound: Annotated[list[NonNegative], _PER_DIMENSION] = [0.05]
    token_size: Annotated[Whole, Field(ge=0, le=1024)] = 16
    noise: NoiseConfig = NoiseConfig()
    anchor_weight: NonNegative = 0.3
    smoothness: SmoothnessConfig = SmoothnessConfig()
    gamma: Rate = 0.99
    batch_size: Annotated[Whole, Field(ge=1, le=65_536)] = 128
    lr: Rate = 3e-4
    critic_lr: Rate = 1e-3
    actor_hidden: Layers = [64]
    critic_hidden: Layers = [64, 64]
    critics: Annotated[Whole, Field(ge=2, le=64)] = 6
    critic_warmup_updates: Count = 200
    updates_per_episode: Annotated[Count, Field(ge=1)] = 20
    replay_size: Annotated[Count, Field(ge=1)] = 100_000

    @model_validator(mode="after")
    def _something_to_correct(self) -> "TrainConfig":
        if not any(self.residual_bound):
            raise ValueError("train.residual_bound must be above 0 in at least one dimension")
        return self


class EvalConfig(Section):
    episodes: Count = 200


class AsyncConfig(Section):
    queue_size: Annotated[Count, Field(ge=1)] = 1024
    rollout_workers: Literal[1] = 1
    inference_workers: Literal[1] = 1
    sample_timeout_sec: Seconds = 2.0
    first_chunk_timeout_sec: Seconds = 300.0


class SafetyConfig(Section):
    low: Annotated[list[Number], _PER_DIMENSION] | None = None
    high: Annotated[list[Number], _PER_DIMENSION] | None = None
    max_step: Annotated[list[Positive], _PER_DIMENSION] | None = None


class ControlConfig(Section):
    host: Name = "127.0.0.1"
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 8001


class LoggingConfig(Section):
    log_dir: Name | None = None
    checkpoint_dir: Name | None = None
    save_interval_sec: Seconds = 600.0


class Config(Section):
    environment: EnvironmentConfig
    model: ModelConfig
    timing: TimingConfig = TimingConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()
    async_: AsyncConfig = Field(AsyncConfig(), alias="async")
    safety: SafetyConfig = SafetyConfig()
    control: ControlConfig = ControlConfig()
    logging: LoggingConfig = LoggingConfig()
    python_path: Annotated[list[Name], BeforeValidator(_as_list)] = []

    @model_validator(mode="after")
    def _hardware_assumes_nothing(self) -> "Config":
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
        return self

    def to_message(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


# What `environment.sim: false` changes in the defaults.
HARDWARE_DEFAULTS = {"timing": {"clock": "wall"}, "eval": {"episodes": 20}}
