"""The robot, the base, and the time between them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from smoothrl.core.config.fields import (
    PER_DIMENSION,
    Count,
    Milliseconds,
    Name,
    Number,
    Numbers,
    Seconds,
    Section,
    Share,
    Side,
    Some,
    Whole,
    or_auto,
)
from smoothrl.core.timing import Timing


class EnvironmentConfig(Section):
    name: Name
    """A built-in task, a Gymnasium id, `module:callable`, [`lerobot`](lerobot.md) or
    [`android`](android.md)."""
    kwargs: dict[str, Any] = {}
    """Passed to whatever makes the environment."""
    num_envs: Annotated[Whole, Field(ge=1, le=1024)] = 1
    """[Simulations](deployment.md#many-simulations) in each worker, up to 1024."""
    sim: bool = True
    """Must be stated for `module:callable` and `lerobot`. See [hardware](#hardware)."""
    action_mode: Annotated[list[Literal["position", "delta"]], PER_DIMENSION] = ["position"]
    """`position` or `delta`, per dimension. A position holds still by repeating itself, a delta by
    being 0."""
    prompt: str | None = None
    """Given to the base as `prompt`."""
    max_frames: Annotated[Whole, Field(ge=1, le=10**6)] = 10_000
    """Truncates an episode that has not ended."""
    end_on_success: bool = False
    """Ends an episode at its first success. Otherwise the last report counts."""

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

    source: Annotated[list[Name], PER_DIMENSION, Field(min_length=1, alias="from")]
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
    """The base's column for each of the robot's dimensions. Without it: all."""
    scale: Numbers = [1]
    """Multiplies those, per dimension."""
    offset: Numbers = [0]
    """Is then added."""
    relative_to: Name | None = None
    """The key of an observation that is added too, for a base whose actions are relative to what it
    observed."""
    relative: Annotated[list[bool], PER_DIMENSION] = [True]
    """Per dimension, whether it is."""

    @model_validator(mode="after")
    def _invertible(self) -> "ActionsConfig":
        if not all(self.scale):
            raise ValueError("model.actions.scale must not be 0")
        return self


class ModelConfig(Section):
    path: str = ""  # no base
    """`module:callable`, a folder, a server's address, or a built-in task's name for its base. See
    [Bring your model](your-model.md). Only `ppo` and `dqn` can do without."""
    kwargs: dict[str, Any] = {}
    """Passed to whatever makes the base."""
    precision: Literal["fp32", "fp16", "bf16", "int8"] = "fp32"
    """Or `fp16`, `bf16`, `int8`. A server's is set on the server."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """Of the base and the image encoder: `cpu`, `cuda` or `cuda:N`."""
    inference_backend: Literal[
        "auto", "openpi", "lerobot", "folder", "callable", "openai", "transformers"
    ] = "auto"
    """`callable`, `folder`, `lerobot`, `openpi`, or for [a language model](language-models.md)
    `openai` or `transformers`. `auto` goes by the path."""
    inputs: dict[str, Any] = {}
    """[Builds the base's observation](your-model.md#when-keys-layout-or-units-differ) from the
    robot's. By default it gets the robot's own."""
    actions: ActionsConfig = ActionsConfig()
    seam_frames: Annotated[Whole, Field(ge=0, le=1000)] | None = None
    """The frames over which [a seam](openpi.md#seams) is smoothed. For a server or LeRobot the
    default is three strides. Otherwise it is 0, for none."""
    samples: Annotated[Whole, Field(ge=1, le=64)] = 1
    """[Samples averaged](openpi.md#sampling-noise) into each chunk. Each takes an inference."""
    candidates: Annotated[
        Annotated[Whole, Field(ge=1, le=64)] | Literal["auto"],
        or_auto("model.candidates", "a whole number"),
    ] = "auto"
    """The chunks that the base samples for [the head to choose from](method.md#candidates). `auto`
    is as many as fit the budget, up to 8."""
    first_samples: Annotated[Whole, Field(ge=1, le=64)] = 1
    """The same, if more, for an episode's first chunk, while the robot is at rest."""
    encoder: Name = "auto"
    """The frozen image model for a base that returns neither features nor embeddings: a hub name, a
    folder or `none`. `auto` is `facebook/dinov2-small`, if there are images. `pixels` is no model,
    but [a grid of colours](from-scratch.md#what-the-head-sees)."""
    encoder_size: Annotated[Side, Field(ge=4)] = 112
    """The side of the square that it sees."""
    jpeg_quality: Annotated[Whole, Field(ge=1, le=100)] | None = None
    """1 to 100. Compresses images on the way to a server of ours."""
    ca_file: Name | None = None
    """The certificate that signed a server's. Without it: the system's."""
    connect_timeout_sec: Seconds = 120.0
    """How long to wait for a server that is not up yet."""
    standby: Annotated[list[Name], PER_DIMENSION, Field(max_length=16)] = []
    """[Other servers](deployment.md#standby-servers) of the same model."""
    failover_sec: Seconds | None = None
    """The silence after which the next is asked. Without it: twice the budget and at least 0.25 s,
    or at budget 0 `async.sample_timeout_sec`."""

    @property
    def flat_inputs(self) -> dict[tuple[str, ...], InputConfig]:
        return dict(_recipes(self.inputs, ()))

    @model_validator(mode="after")
    def _inputs_are_recipes(self) -> "ModelConfig":
        list(_recipes(self.inputs, ()))
        if self.encoder == "pixels" and self.encoder_size > 32:
            raise ValueError("model.encoder=pixels needs a model.encoder_size of at most 32; try 8")
        if self.encoder != "pixels" and self.encoder_size < 16:
            raise ValueError("model.encoder_size must be at least 16, but for model.encoder=pixels")
        if self.standby and "://" not in self.path:
            raise ValueError("model.standby stands in for a server; make model.path one too")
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
    """`virtual` is one process, repeatable and as fast as the CPU allows. `wall` is real time."""
    control_hz: Annotated[Number, Field(ge=0.01, le=2000)] = 30.0
    """Frames a second."""
    budget: Annotated[Whole, Field(ge=0, le=1000)] = 6
    """The frames that an inference may take, or [`auto`](your-robot.md#before-it-moves). At 0 the
    loop waits for every chunk. That is the default for `ppo` and `dqn` in a simulation."""
    stride: Annotated[Whole, Field(ge=1, le=1000)] | None = None
    """The frames between requests; at least the budget. A chunk needs budget + stride rows. Without
    it: the budget, or 1."""
    latency_ms: LatencyConfig | None = None
    """A simulated latency, below. Without it a chunk comes just on time (virtual), or when it is
    ready (wall)."""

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


class AsyncConfig(Section):
    queue_size: Some = 1024
    """Messages queued between two roles. When it is full the sender waits."""
    rollout_workers: Annotated[Whole, Field(ge=0, le=1024)] = 1
    """Processes of simulations. 0 waits for agents."""
    inference_workers: Annotated[Whole, Field(ge=1, le=64)] = 1
    """Replicas of the base, which those workers share."""
    sample_timeout_sec: Seconds = 2.0
    """How long the robot holds without a row to run, before it stops with exit status 3."""
    first_chunk_timeout_sec: Seconds = 300.0
    """How long it waits at rest for an episode's first chunk."""
    max_restarts: Count = 5
    """The crashes in a row after which a role is [given up](recovery.md#when-a-process-crashes)."""
