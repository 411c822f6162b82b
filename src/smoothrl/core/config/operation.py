"""What keeps a running robot safe, and how it is watched and steered."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from smoothrl.core.config.fields import (
    PER_DIMENSION,
    Count,
    Milliseconds,
    Name,
    NonNegative,
    Number,
    Positive,
    Rate,
    Seconds,
    Section,
    Some,
    Whole,
)

_Band = Annotated[list[Number | None], Field(min_length=2, max_length=2)]
_Limit = Annotated[list[Positive], PER_DIMENSION]


class SafetyConfig(Section):
    low: Annotated[list[Number], PER_DIMENSION] | None = None
    high: Annotated[list[Number], PER_DIMENSION] | None = None
    max_step: _Limit | None = None
    max_accel: _Limit | None = None
    idle_action: Whole | None = None
    constraint: Name | None = None
    estop_input: Name | None = None
    watchdog_sec: Seconds = 5.0
    reset_timeout_sec: Seconds = 300.0


class MonitorsConfig(Section):
    window: Annotated[Whole, Field(ge=2, le=10_000)] = 20
    reward_mean: _Band | None = None
    reward_variance: _Band | None = None
    floor: Number | None = None
    floor_episodes: Some | None = 30
    empty_replay_episodes: Some | None = 20
    unscored_episodes: Some | None = 10
    idle_share: Rate | None = None
    idle_window_sec: Annotated[Seconds, Field(le=3600)] = 30.0
    idle_step: Annotated[list[NonNegative], PER_DIMENSION] = [1e-4]
    stuck_sec: Seconds | None = None
    stale_frame_sec: Seconds | None = None
    sensors: Annotated[list[Name], PER_DIMENSION] = []
    heartbeat_sec: Annotated[Seconds, Field(ge=1)] = 30.0
    outlier_ms: Milliseconds | None = None
    min_free_mb: NonNegative = 50.0
    webhook: Name | None = None

    @model_validator(mode="after")
    def _usable(self) -> "MonitorsConfig":
        for key in ("reward_mean", "reward_variance"):
            low, high = getattr(self, key) or (None, None)
            if low is not None and high is not None and low > high:
                raise ValueError(f"monitors.{key} must be [LOW, HIGH], with null for no limit")
        if self.webhook and not _is_web_address(self.webhook):
            raise ValueError("monitors.webhook must be an http:// or https:// address")
        return self


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_plain = text.isascii() and text.isprintable() and " " not in text and not parts.username
        return (
            is_plain
            and parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
        )
    except ValueError:
        return False


class ControlConfig(Section):
    host: Name = "127.0.0.1"
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 8001
    tls_cert: Name | None = None
    tls_key: Name | None = None
    no_tls: bool = False
    keys: bool = True
    operator: bool = False


class LoggingConfig(Section):
    log_dir: Name | None = None
    max_log_mb: Annotated[Positive, Field(le=10**6)] = 10.0
    keep_logs: Annotated[Some, Field(le=1000)] = 5
    checkpoint_dir: Name | None = None
    save_interval_sec: Seconds = 600.0
    all_observations: bool = False
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 3
