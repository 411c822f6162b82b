"""The robot, the base, and the time between them."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from smoothrl.config.schema.fields import (
    PER_DIMENSION,
    Count,
    Milliseconds,
    Name,
    Names,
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

ActionMode = Literal["position", "delta", "velocity", "angle", "binary"]

MAX_TASKS = 64  # each is one more input of the head


class TaskConfig(Section):
    """One of `environment.tasks`."""

    prompt: Name | None = None
    name: Name | None = None  # with `kwargs`, of a simulation that is this task's own
    kwargs: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _text_is_a_prompt(cls, value: Any) -> Any:
        return {"prompt": value} if isinstance(value, str | None) else value


def _by_prompt(tasks: Any) -> Any:
    """In a list, each prompt is also its task's name."""
    if isinstance(tasks, list) and all(isinstance(prompt, str) for prompt in tasks):
        return {prompt: prompt for prompt in tasks}
    if not isinstance(tasks, dict):
        raise ValueError("environment.tasks must be a list of prompts, or a section for each task")
    return tasks


def _a_home(value: Any, validate: Callable[[Any], Any]) -> Any:
    """One message, in place of one for each form that a home may have."""
    try:
        return validate("none" if value is None or value is False else value)
    except ValidationError:
        raise ValueError(
            "environment.home must be demos, none, or a pose: a list of numbers, or numbers by "
            f"joint name; not {value!r:.80}"
        ) from None


_Pose = Annotated[list[Number | None], Field(min_length=1)]
_NamedPose = Annotated[dict[Name, Number | None], Field(min_length=1)]
Home = Annotated[Literal["demos", "none"] | _Pose | _NamedPose, WrapValidator(_a_home)]


class EnvironmentConfig(Section):
    """`environment`: the robot or the simulation, its kinds of action, and its tasks."""

    name: Name
    kwargs: dict[str, Any] = {}
    num_envs: Annotated[Whole, Field(ge=1, le=1024)] = 1
    sim: bool = True
    action_mode: Annotated[list[ActionMode], PER_DIMENSION] = ["position"]
    quaternions: Annotated[list[Count], PER_DIMENSION] = []
    action_low: Numbers | None = None
    action_high: Numbers | None = None
    prompt: str | None = None
    tasks: Annotated[dict[Name, TaskConfig], BeforeValidator(_by_prompt)] = {}
    task: Name | None = None
    max_frames: Annotated[Whole, Field(ge=1, le=10**6)] = 10_000
    end_on_success: bool = False
    success_key: Name | None = None
    paces_itself: bool = False
    home: Home = "none"

    @property
    def prompts(self) -> dict[str, str]:
        """By task, in order of name. A task that has no prompt has an empty one."""
        return {name: self.tasks[name].prompt or self.prompt or "" for name in sorted(self.tasks)}

    @property
    def first_prompt(self) -> str | None:
        return next(iter(self.prompts.values()), self.prompt) or None

    @property
    def has_a_simulation_per_task(self) -> bool:
        return any(task.name or task.kwargs for task in self.tasks.values())

    @model_validator(mode="after")
    def _tasks_can_run(self) -> "EnvironmentConfig":
        if len(self.tasks) > MAX_TASKS:
            raise ValueError(
                f"environment.tasks has {len(self.tasks)}, and the limit is {MAX_TASKS}"
            )
        if self.task and self.task not in self.tasks:
            raise ValueError(
                f"environment.task is '{self.task}', and environment.tasks has "
                f"{', '.join(self.tasks) or 'none'}; name one of those"
            )
        if self.has_a_simulation_per_task and not self.sim:
            raise ValueError(
                "a task's own name or kwargs make a simulation for it, and there is only one "
                "robot; leave them out, and read options['task'] in the robot's reset()"
            )
        return self

    @property
    def is_live(self) -> bool:
        """Whether it is other programs, which run on between our calls even as a simulation."""
        return self.name == "ros"

    @property
    def is_ours(self) -> bool:
        """Whether it is a simulation that we build, and so may reset, copy or leave standing."""
        return self.sim and not self.is_live

    @model_validator(mode="after")
    def _custom_robot_says_what_it_is(self) -> "EnvironmentConfig":
        may_be_hardware = ":" in self.name or self.name in ("lerobot", "ros")
        if may_be_hardware and "sim" not in self.model_fields_set:
            raise ValueError(
                f"environment.sim must be stated for {self.name}: "
                "true for a simulation, false for hardware"
            )
        return self


class InputConfig(Section):
    """How one of the base's inputs is made from the robot's observation."""

    source: Annotated[list[Name], PER_DIMENSION, Field(min_length=1, alias="from")]
    columns: list[Count] = []
    axis_angle: Annotated[
        list[Count], PER_DIMENSION
    ] = []  # where each quaternion (x, y, z, w) starts, after `columns`
    scale: Numbers = [1]
    offset: Numbers = [0]
    mirror: bool = False  # left and right, before it is rotated
    rotate: Literal[0, 90, 180, 270] = 0  # degrees, anticlockwise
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
    relative: Annotated[list[bool], PER_DIMENSION] = [True]

    @model_validator(mode="after")
    def _invertible(self) -> "ActionsConfig":
        if not all(self.scale):
            raise ValueError("model.actions.scale must not be 0")
        return self


class ModelConfig(Section):
    """`model`: the base, how it is loaded, and how its conventions map to the robot's."""

    path: str = ""  # no base
    kwargs: dict[str, Any] = {}
    weights: Name | None = None
    precision: Literal["fp32", "fp16", "bf16", "int8", "int4"] = "fp32"
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    inference_backend: Literal[
        "auto", "openpi", "groot", "lerobot", "folder", "callable", "openai", "transformers"
    ] = "auto"
    inputs: dict[str, Any] = {}
    actions: ActionsConfig = ActionsConfig()
    demo_units: Literal["auto", "robot", "base", "base_relative"] = "auto"
    seam_frames: Annotated[Whole, Field(ge=0, le=1000)] | None = None
    samples: Annotated[Whole, Field(ge=1, le=64)] = 1
    candidates: Annotated[
        Annotated[Whole, Field(ge=1, le=64)] | Literal["auto"],
        or_auto("model.candidates", "a whole number"),
    ] = "auto"
    first_samples: Annotated[Whole, Field(ge=1, le=64)] = 1
    encoder: Name = "auto"
    encoder_size: Annotated[Side, Field(ge=4)] = 112
    jpeg_quality: Annotated[Whole, Field(ge=1, le=100)] | None = None
    ca_file: Name | None = None
    connect_timeout_sec: Seconds = 120.0
    standby: Annotated[Names, Field(max_length=16)] = []
    failover_sec: Seconds | None = None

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
        recipe = value if isinstance(value, dict) else {"from": value}
        try:
            yield path, InputConfig.model_validate(recipe)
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
    """`timing`: the clock, the control rate, and the frames that an inference may take."""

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


class AsyncConfig(Section):
    """`async`: how many processes there are, and how long they wait for each other."""

    queue_size: Some = 1024
    rollout_workers: Annotated[Whole, Field(ge=0, le=1024)] = 1
    inference_workers: Annotated[Whole, Field(ge=1, le=64)] = 1
    sample_timeout_sec: Seconds = 2.0
    first_chunk_timeout_sec: Seconds = 300.0
    max_restarts: Count = 5
