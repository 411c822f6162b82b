"""The part of a config that passes from a learner to its agents. Both ends keep to it."""

from typing import Any

from smoothrl.config.schema.operation import LIVE_MONITOR_KEYS

# None of them names any code, or loosens a limit on the robot's motion.
_SHARED_KEYS = (
    "train.seed",
    "train.warmup_episodes",
    "train.noise.start",
    "train.noise.end",
    "train.noise.episodes",
    "train.noise.timesteps",
    "train.noise.correlation",
    "train.stages.after_episodes",
    "train.stages.after_timesteps",
    "train.stages.noise",
    "release.rollback_drop",
    "release.hold_episodes",
    *LIVE_MONITOR_KEYS,
)


def shared_settings(settings: Any, prefix: str = "") -> Any:
    """`settings` is the part of a config whose keys start with `prefix`."""
    below = [key.removeprefix(prefix) for key in _SHARED_KEYS if key.startswith(prefix)]
    if not below:  # a shared key's own value
        return settings
    if isinstance(settings, list):
        return [shared_settings(item, prefix) for item in settings]
    names = {key.partition(".")[0] for key in below}
    return {
        name: shared_settings(value, f"{prefix}{name}.")
        for name, value in settings.items()
        if name in names
    }
