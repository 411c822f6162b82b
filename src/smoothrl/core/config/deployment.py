"""Where the roles run, and what runs beside the robot."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from smoothrl.core.config.fields import (
    PER_DIMENSION,
    Name,
    NonNegative,
    Number,
    Seconds,
    Section,
    Some,
    Whole,
)

REDIS_PASSWORD_VARIABLE = "SMOOTHRL_REDIS_PASSWORD"


class RealtimeConfig(Section):
    priority: Annotated[Whole, Field(ge=1, le=99)] | None = None
    """1 to 99: SCHED_FIFO for the robot's loop."""
    cpus: Annotated[list[Annotated[Whole, Field(ge=0, le=4095)]], PER_DIMENSION] = []
    """The robot's cores. The other roles keep off them. Without it: any."""
    threads: Annotated[Whole, Field(ge=1, le=1024)] | None = None
    """The threads of each role's numerical libraries. The robot's default is 1. Without it: all
    cores but one."""
    hold_gc: bool = False
    """No garbage collection during an episode."""


class LocalConfig(Section):
    policy: Name | None = None
    """`module:callable`, which makes the local policy."""
    kwargs: dict[str, Any] = {}
    """Passed to it."""
    control_hz: Annotated[Number, Field(gt=0, le=2000)] | None = None
    """Its steps a second: a whole multiple of that. Without it: `timing.control_hz`."""
    timeout_sec: NonNegative | None = None
    """How long the reserve may run before the local policy takes over. Without it, all of the
    reserve does."""
    alone_sec: NonNegative = 10.0
    """How long it then acts alone, before the robot holds."""
    fade_sec: Annotated[NonNegative, Field(le=60)] = 0.3
    """The length of a hand-back."""

    def steps_per_frame(self, frame_hz: float) -> int:
        return max(1, round((self.control_hz or 0) / frame_hz))


class ResourcesConfig(Section):
    worker: dict[str, NonNegative] = {}
    """What Ray reserves for each worker: `CPU`, `GPU`, `memory` in bytes, or a resource of your
    own. CPU is 0.25 unless stated."""
    inference: dict[str, NonNegative] = {}
    """For each replica. A `model.device` of `cuda` adds a GPU."""
    learner: dict[str, NonNegative] = {}
    """For the learner, and likewise with `train.device`."""


class FleetConfig(Section):
    ca_file: Name | None = None
    """The certificate that signed the learner's, and Redis's. Without it: `control.tls_cert`, or
    the system's."""
    connect_timeout_sec: Seconds = 120.0
    """How long a new agent waits for its learner."""
    silence_sec: Annotated[Seconds, Field(ge=2)] = 10.0
    """The silence after which a connection counts as lost."""
    redis_url: Name | None = None
    """`redis://HOST:PORT` or `rediss://HOST:PORT`, for episodes to travel through."""
    redis_keep: Annotated[Some, Field(ge=100)] = 10_000
    """The pieces, of up to 256 KiB, that its stream keeps."""
    follow: Name | None = None
    """The id of a run whose episodes this learner reads there."""
    resources: ResourcesConfig = ResourcesConfig()

    @model_validator(mode="after")
    def _usable(self) -> "FleetConfig":
        if self.follow and not self.redis_url:
            raise ValueError("fleet.follow reads another run's episodes from fleet.redis_url")
        if self.redis_url and not _is_redis_address(self.redis_url):
            raise ValueError(
                "fleet.redis_url must be redis://HOST:PORT or rediss://HOST:PORT, with any "
                f"password in {REDIS_PASSWORD_VARIABLE}"
            )
        return self


def _is_redis_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_plain = parts.password is None and not parts.query and parts.port != 0
        return is_plain and parts.scheme in ("redis", "rediss") and bool(parts.hostname)
    except ValueError:
        return False
