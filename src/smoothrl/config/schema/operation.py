"""What keeps a running robot safe, who helps and judges it, and how it is watched."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from smoothrl.config.schema.fields import (
    PER_DIMENSION,
    Count,
    Milliseconds,
    Name,
    Names,
    NonNegative,
    Number,
    Positive,
    Rate,
    Seconds,
    Section,
    Some,
    Whole,
)
from smoothrl.config.secrets import VARIABLE
from smoothrl.core.text import split_address

_Band = Annotated[list[Number | None], Field(min_length=2, max_length=2)]
_Limit = Annotated[list[Positive], PER_DIMENSION]


class SafetyConfig(Section):
    """`safety`: the limits on each command, the watchdog and the emergency stop."""

    low: Annotated[list[Number], PER_DIMENSION] | None = None
    high: Annotated[list[Number], PER_DIMENSION] | None = None
    max_step: _Limit | None = None
    max_accel: _Limit | None = None
    max_drift: Annotated[Number, Field(ge=1, le=1e6)] | None = 1.0
    idle_action: Whole | None = None
    constraint: Name | None = None
    estop_input: Name | None = None
    watchdog_sec: Seconds = 5.0
    reset_timeout_sec: Seconds = 300.0


# Those that may change while a run goes on. A learner passes such a change on to its agents.
LIVE_MONITOR_KEYS = (
    "monitors.window",
    "monitors.reward_mean",
    "monitors.reward_variance",
    "monitors.floor",
    "monitors.floor_episodes",
    "monitors.idle_share",
    "monitors.idle_window_sec",
    "monitors.stuck_sec",
    "monitors.stale_frame_sec",
    "monitors.outlier_ms",
    "monitors.unscored_episodes",
    "monitors.min_free_mb",
    "monitors.empty_replay_episodes",
)


class MonitorsConfig(Section):
    """`monitors`: what halts a run that is going wrong, and where its alerts go."""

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
    gap_steps: Annotated[list[NonNegative], PER_DIMENSION] = [3.0]
    stale_frame_sec: Seconds | None = None
    sensors: Names = []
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
        if self.webhook and not VARIABLE.search(self.webhook) and not _is_webhook(self.webhook):
            raise ValueError(
                "monitors.webhook must be an http:// or https:// address, or one of Apprise's, "
                "such as ntfys://TOPIC"
            )
        return self


def _is_webhook(url: str) -> bool:
    if not url.isprintable():
        return False
    if re.match(r"(?!https?:)[a-z0-9]+://", url, re.IGNORECASE):
        return True  # Apprise checks its own addresses
    parts = split_address(url, "http", "https")
    return parts is not None and not parts.username and url.isascii() and " " not in url


class ControlConfig(Section):
    """`control`: how an operator reaches a live run."""

    host: Name = "127.0.0.1"
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 8001
    tls_cert: Name | None = None
    tls_key: Name | None = None
    no_tls: bool = False
    keys: bool = True
    operator: bool = False


class LoggingConfig(Section):
    """`logging`: what a run writes, where, and how much of it is kept."""

    backends: Annotated[Names, Field(max_length=16)] = ["tensorboard"]
    log_dir: Name | None = None
    max_log_mb: Annotated[Positive, Field(le=10**6)] = 10.0
    keep_logs: Annotated[Some, Field(le=1000)] = 5
    checkpoint_dir: Name | None = None
    save_interval_sec: Seconds = 600.0
    all_observations: bool = True
    lossless_images: bool = False
    max_disk_gb: Annotated[Positive, Field(le=10**6)] | None = None
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 3


class InterventionConfig(Section):
    """`intervention`: a person's input device, and how its input meets the policy's."""

    mode: Literal["absolute", "residual"] = "absolute"
    source: Name | None = None
    kwargs: dict[str, Any] = {}
    speed: Annotated[list[Number], PER_DIMENSION] | None = None
    fade_frames: Annotated[Whole, Field(ge=1, le=1000)] = 10

    @property
    def is_device(self) -> bool:
        return self.source in ("keyboard", "gamepad", "lerobot")

    @model_validator(mode="after")
    def _known_source(self) -> "InterventionConfig":
        if self.source and not (self.is_device or self.source == "scripted" or ":" in self.source):
            raise ValueError(
                "intervention.source must be keyboard, gamepad, lerobot, scripted or "
                f"module:callable, not '{self.source}'"
            )
        return self


_CLASSIFIER_VERDICTS = 30  # in a run, which is enough in both tasks of the benchmark


class RewardModelConfig(Section):
    """`reward_model`: a model that judges success in place of the robot or the operator."""

    path: Name | None = None
    name: Name | None = None
    question: Annotated[Name, Field(max_length=4000)] | None = None
    camera: Name | None = None
    threshold: Annotated[Number, Field(gt=0, lt=1)] = 0.5
    timeout_sec: Seconds = 60.0
    verdicts: Count | None = None
    detector: bool = True

    @property
    def most_verdicts(self) -> int:
        """That a classifier may ask for. A head exploits one that is never corrected."""
        if self.verdicts is not None:
            return self.verdicts
        return _CLASSIFIER_VERDICTS if (self.path or "").endswith(".safetensors") else 0

    @model_validator(mode="after")
    def _only_a_classifier_asks(self) -> "RewardModelConfig":
        if self.verdicts and self.path and not self.path.endswith(".safetensors"):
            raise ValueError(
                "reward_model.verdicts is only for a classifier from 'smoothrl reward train'; "
                "set it to 0"
            )
        return self
