"""What a kind of robot or an algorithm changes in the defaults."""

from typing import Any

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

_FROM_SCRATCH = {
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
    "ppo": {"train": _FROM_SCRATCH | _PPO},
    "dqn": {"train": _FROM_SCRATCH | _DQN},
}
# A head that learns from nothing swings too much for a drop to mean anything.
FROM_SCRATCH_IN_SIMULATION: _Layer = {"timing": {"budget": 0}, "release": {"rollback_drop": None}}
