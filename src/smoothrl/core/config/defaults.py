"""What a kind of robot or an algorithm changes in the defaults."""

from collections.abc import Sequence
from typing import Any

from smoothrl.core.config import Config, TrainConfig

_Layer = dict[str, dict[str, Any]]

# A simulation may well repeat a picture or a state exactly, and a real sensor does not.
HARDWARE_DEFAULTS: _Layer = {
    "timing": {"clock": "wall"},
    "eval": {"episodes": 20},
    "safety": {"watchdog_sec": 0.5},
    "monitors": {"idle_share": 0.95, "stuck_sec": 3.0, "stale_frame_sec": 1.0},
    "control": {"operator": True},
}

# A screen waits, stands still, and is reset by software. Tapping one place again finds nothing new.
ANDROID_DEFAULTS: _Layer = {
    "environment": {"sim": False},
    "timing": {"control_hz": 1, "budget": 0},
    "safety": {"watchdog_sec": 30},
    "monitors": {"idle_share": None, "stuck_sec": None, "stale_frame_sec": None},
    "control": {"operator": False},
    "train": {"noise": {"correlation": 0}},
}

_BY_CHUNK = {
    "batch_size": 128,
    "critic_lr": 1e-3,
    "residual_bound": [0.05],
    "gamma": 0.99,
    "trace": 0.95,
    "replay_size": 100_000,
    "updates_per_episode": 40,
}
_SMOOTHRL = {
    "lr": 4e-4,
    "actor_hidden": [64],
    "critic_hidden": [32],
    "anchor_weight": 0.25,
    "noise": {"correlation": 0.95},
}
_FROM_SCRATCH = {
    **_BY_CHUNK,
    "warmup_episodes": 0,
    "total_timesteps": 100_000,
    "reward": "env",
    "anneal": True,
    "actor_hidden": [64, 64],
}
_PPO = {
    "lr": 5e-4,
    "gamma": 0.98,
    "critic_hidden": [64, 64],
    "noise": {"start": 0.8, "end": 0, "timesteps": 30_000, "correlation": 0.9},
}
_DQN = {
    "lr": 1e-3,
    "trace": 0.9,
    "batch_size": 64,
    "sampling": "uniform",
    "noise": {"start": 1, "end": 0.05, "timesteps": 8000},
}
ALGORITHM_DEFAULTS: dict[str, _Layer] = {
    "smoothrl": {"train": _BY_CHUNK | _SMOOTHRL},
    "ppo": {"train": _FROM_SCRATCH | _PPO},
    "dqn": {"train": _FROM_SCRATCH | _DQN},
}
# A head that learns from nothing swings too much for a drop to mean anything.
FROM_SCRATCH_IN_SIMULATION: _Layer = {"timing": {"budget": 0}, "release": {"rollback_drop": None}}


def for_smoothrl(config: Config, bound: Sequence[float]) -> Config:
    """With `train.algorithm: smoothrl`, and its defaults in place of any of `residual`'s."""

    def replaced(stated: dict[str, Any], plain: dict[str, Any], own: dict[str, Any]) -> None:
        for key, value in own.items():
            if isinstance(value, dict):
                replaced(stated[key], plain[key], value)
            elif stated[key] == plain[key]:
                stated[key] = value

    stated = config.to_message()
    own = {**ALGORITHM_DEFAULTS["smoothrl"]["train"], "residual_bound": list(bound)}
    replaced(stated["train"], TrainConfig().model_dump(), own | {"algorithm": "smoothrl"})
    return Config.model_validate(stated)
