"""The safety settings for what is learned from several runs, whose own may differ."""

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np

from smoothrl.config import settings
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.perception.observation import flatten

# How the keys start that guard the robot. One that a run leaves unset guards nothing.
_GUARDS = ("safety.", "monitors.", "train.residual_bound")
_UNSET: tuple[object, ...] = (None, "auto", [])
# How the other keys start that keep it safe. For these, to be unset is a choice as any other.
_CHOICES = (
    "control.operator",
    "environment.sim",
    "local.",
    "async.sample_timeout_sec",
    "model.actions.",
)
_WHERE_ALERTS_GO = "monitors.webhook"  # which may be a secret, and limits nothing

# What gives the stricter of two values, for each action dimension where a key has several.
_STRICTER: dict[str, Callable[[Any, Any], Any]] = {
    "safety.low": np.maximum,
    "safety.high": np.minimum,
    "safety.max_step": np.minimum,
    "safety.max_accel": np.minimum,
    "safety.max_drift": np.minimum,
    "safety.watchdog_sec": np.minimum,
    "safety.reset_timeout_sec": np.minimum,
    "train.residual_bound": np.minimum,
    "async.sample_timeout_sec": np.minimum,
    "control.operator": np.logical_or,
    "local.alone_sec": np.minimum,
    "monitors.floor": np.maximum,
    "monitors.floor_episodes": np.minimum,
    "monitors.empty_replay_episodes": np.minimum,
    "monitors.unscored_episodes": np.minimum,
    "monitors.idle_share": np.minimum,
    "monitors.stuck_sec": np.minimum,
    "monitors.stale_frame_sec": np.minimum,
    "monitors.heartbeat_sec": np.minimum,
    "monitors.min_free_mb": np.maximum,
}


def strictest(runs: Mapping[str, Settings], stated: Collection[str]) -> Settings:
    """The settings in which the runs differ, each at its strictest, as a layer of a config.

    `runs` has each run's settings by its name. The user has decided the dotted keys in `stated`.
    """
    flat = {name: flatten(own) for name, own in runs.items()}
    keys = {key for own in flat.values() for key in own if key.startswith(_GUARDS + _CHOICES)}
    layer: Settings = {}
    for key in sorted(keys - {_WHERE_ALERTS_GO, *stated}):
        values = {name: own.get(key) for name, own in flat.items()}
        if _differ(values):
            layer = settings.merge(layer, _nested(key, _strictest_of(key, values)))
    return layer


def _strictest_of(key: str, values: Mapping[str, Any]) -> Any:
    if key.startswith(_GUARDS):
        values = {name: value for name, value in values.items() if value not in _UNSET}
    if not _differ(values):
        return next(iter(values.values()))
    if key in _STRICTER:
        return reduce(_STRICTER[key], values.values()).tolist()
    each = ", and ".join(f"{value} in {name}" for name, value in values.items())
    raise InputError(f"{key} is {each}; add {key}=VALUE to say which the result is to have")


def _differ(values: Mapping[str, Any]) -> bool:
    first, *others = values.values()
    return any(other != first for other in others)


def _nested(key: str, value: Any) -> Any:
    for name in reversed(key.split(".")):
        value = {name: value}
    return value
