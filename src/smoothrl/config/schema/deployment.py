"""Where the roles run, and what runs beside the robot."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from smoothrl.config.schema.fields import (
    PER_DIMENSION,
    Name,
    NonNegative,
    Number,
    Seconds,
    Section,
    Some,
    Whole,
)
from smoothrl.core.text import split_address

REDIS_PASSWORD_VARIABLE = "SMOOTHRL_REDIS_PASSWORD"


class RealtimeConfig(Section):
    """`realtime`: what the operating system is asked for, so that the loop keeps its deadlines."""

    priority: Annotated[Whole, Field(ge=1, le=99)] | None = None
    cpus: Annotated[list[Annotated[Whole, Field(ge=0, le=4095)]], PER_DIMENSION] = []
    threads: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    hold_gc: bool = False


class LocalConfig(Section):
    """`local`: a fast policy inside the control loop, which acts alone while a chunk is late."""

    policy: Name | None = None
    kwargs: dict[str, Any] = {}
    control_hz: Annotated[Number, Field(gt=0, le=2000)] | None = None
    timeout_sec: NonNegative | None = None
    alone_sec: NonNegative = 10.0
    fade_sec: Annotated[NonNegative, Field(le=60)] = 0.3

    def steps_per_frame(self, frame_hz: float) -> int:
        return max(1, round((self.control_hz or 0) / frame_hz))


class ResourcesConfig(Section):
    """`fleet.resources`: what Ray reserves for each role."""

    worker: dict[str, NonNegative] = {}
    inference: dict[str, NonNegative] = {}
    learner: dict[str, NonNegative] = {}
    reward: dict[str, NonNegative] = {}


class FleetConfig(Section):
    """`fleet`: how agents and their episodes reach the learner."""

    ca_file: Name | None = None
    connect_timeout_sec: Seconds = 120.0
    silence_sec: Annotated[Seconds, Field(ge=2)] = 10.0
    redis_url: Name | None = None
    redis_keep: Annotated[Some, Field(ge=100)] = 10_000
    follow: Name | None = None
    resources: ResourcesConfig = ResourcesConfig()

    @model_validator(mode="after")
    def _usable(self) -> "FleetConfig":
        if self.follow and not self.redis_url:
            raise ValueError("fleet.follow reads another run's episodes from fleet.redis_url")
        parts = split_address(self.redis_url or "", "redis", "rediss")
        if self.redis_url and not (parts and parts.password is None and not parts.query):
            raise ValueError(
                "fleet.redis_url must be redis://HOST:PORT or rediss://HOST:PORT, with any "
                f"password in {REDIS_PASSWORD_VARIABLE}"
            )
        return self
