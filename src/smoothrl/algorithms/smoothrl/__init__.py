"""The SmoothRL paper's method. docs/method.md has the equations."""

from smoothrl.algorithms import algorithm
from smoothrl.algorithms.smoothrl.head import ChunkHead

OWN_KEYS = (
    "residual",
    "steadiness",
    "smoothness.velocity",
    "smoothness.acceleration",
    "smoothness.jerk",
)

ALGORITHM = algorithm.Algorithm(
    ChunkHead,
    f"{__name__}.learner:SmoothRL",
    defaults={
        "warmup_episodes": 50,
        "episodes": 250,
        "lr": 4e-4,
        "critic_lr": 1e-3,
        "batch_size": 128,
        "updates_per_episode": 40,
        "gamma": 0.99,
        "trace": 0.95,
        "replay_size": 100_000,
        "anchor_weight": 0.25,
        "actor_hidden": [64],
        "critic_hidden": [32],
        "residual_bound": [0.05],
        "noise": {"start": 0.15, "end": 0.07, "correlation": 0.95},
    },
    reads=OWN_KEYS + algorithm.RESIDUAL_KEYS + algorithm.CRITIC_KEYS + algorithm.REPLAY_KEYS,
)
