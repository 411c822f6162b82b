"""Settings that are valid, and that this run has no use for."""

_CORRECTING = (
    *("residual_bound", "anchor_weight", "clone_weight", "critics"),
    *("critic_warmup_updates", "updates_per_episode"),
)
_SMOOTHRL = (
    *("residual", "steadiness"),
    *("smoothness.velocity", "smoothness.acceleration", "smoothness.jerk"),
)
_PPO = ("rollout_steps", "epochs", "clip", "entropy_weight", "policy_stale_threshold")

# The keys that only some algorithms read.
READ_BY: dict[str, tuple[str, ...]] = {
    f"train.{key}": algorithms
    for algorithms, keys in {
        ("residual", "smoothrl"): _CORRECTING,
        ("smoothrl",): _SMOOTHRL,
        ("ppo",): _PPO,
        ("dqn",): ("updates_per_step",),
        ("residual", "smoothrl", "ppo"): ("critic_lr", "critic_hidden", "noise.correlation"),
        ("residual", "smoothrl", "dqn"): ("sampling", "replay_size"),
    }.items()
    for key in keys
} | {"model.candidates": ("residual",)}
