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
    """The lowest command, per dimension. It can only narrow the action space. Without it: the
    action space's."""
    high: Annotated[list[Number], PER_DIMENSION] | None = None
    """The highest command, likewise. Without it: the action space's."""
    max_step: _Limit | None = None
    """The most that one frame may move, per dimension: the change of a position, or the size of a
    delta."""
    max_accel: _Limit | None = None
    """The most that one frame's motion may differ from the last's, per dimension."""
    idle_action: Whole | None = None
    """A discrete robot's harmless action, sent in place of an illegal or a missing one."""
    constraint: Name | None = None
    """`module:callable`: your own check of each command."""
    estop_input: Name | None = None
    """`module:callable`: true while a hardware stop is pressed."""
    watchdog_sec: Seconds = 5.0
    """How long `step` or one of your functions may take, and how late a tick may be."""
    reset_timeout_sec: Seconds = 300.0
    """How long `reset` may take."""


class MonitorsConfig(Section):
    window: Annotated[Whole, Field(ge=2, le=10_000)] = 20
    """The episodes over which the next two are measured."""
    reward_mean: _Band | None = None
    """`[LOW, HIGH]` for the mean return. `null` leaves a side open."""
    reward_variance: _Band | None = None
    """The same for its variance."""
    floor: Number | None = None
    """The return under which an episode is bad. Without it, a failure is."""
    floor_episodes: Some | None = 30
    """Bad episodes in a row. `null` turns this or any other monitor off."""
    empty_replay_episodes: Some | None = 20
    """Episodes after which replay must not be empty."""
    unscored_episodes: Some | None = 10
    """Episodes in a row that a reward model leaves unscored, in training or at work."""
    idle_share: Rate | None = None
    """The share of idle actions that is too many."""
    idle_window_sec: Annotated[Seconds, Field(le=3600)] = 30.0
    """The frames over which that is measured, across episodes."""
    idle_step: Annotated[list[NonNegative], PER_DIMENSION] = [1e-4]
    """The motion in one frame up to which an action is idle, per dimension."""
    stuck_sec: Seconds | None = None
    """How long a sensor may read exactly the same while the robot is told to move."""
    stale_frame_sec: Seconds | None = None
    """How long a camera may repeat one picture."""
    sensors: Annotated[list[Name], PER_DIMENSION] = []
    """The keys to watch, each alone. `state.2` is one number of `state`. Without it: all."""
    heartbeat_sec: Annotated[Seconds, Field(ge=1)] = 30.0
    """The silence from the robot's process, or toward it, that halts it."""
    outlier_ms: Milliseconds | None = None
    """How late a frame may be before it is marked. Without it: half a period."""
    min_free_mb: NonNegative = 50.0
    """The free disk space under which no episode starts."""
    webhook: Name | None = None
    """An address that gets each alert."""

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
    """Where the [control API](control.md) listens, on the wall clock."""
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 8001
    """0 takes any. So does a simulation that finds 8001 taken."""
    tls_cert: Name | None = None
    """A PEM certificate, for a host beyond loopback."""
    tls_key: Name | None = None
    """Its key."""
    no_tls: bool = False
    """Does without TLS there, as inside a VPN."""
    keys: bool = True
    """Takes orders from the terminal's keys. Turn it off if your own code reads the terminal."""
    operator: bool = False
    """Waits for [the operator](control.md#the-operators-round) before each episode."""


class LoggingConfig(Section):
    backends: Annotated[list[Name], PER_DIMENSION, Field(max_length=16)] = ["tensorboard"]
    """The loggers of a training run: `tensorboard`, or your own as `module:attribute`."""
    log_dir: Name | None = None
    """Each run takes a subfolder of a stated one. Without it: `logs/` in the run folder."""
    max_log_mb: Annotated[Positive, Field(le=10**6)] = 10.0
    """The size at which the log rotates."""
    keep_logs: Annotated[Some, Field(le=1000)] = 5
    """The older logs kept."""
    checkpoint_dir: Name | None = None
    """Each run takes a subfolder of a stated one. Without it: `checkpoints/` in the run folder."""
    save_interval_sec: Seconds = 600.0
    """Between checkpoints. A resume relearns from the episodes recorded since the last."""
    all_observations: bool = False
    """Records every frame's observation, and not only each request's."""
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 3
    """The newest ones kept; at least 2."""
