"""Settings that are valid, and that this run has no use for."""

_SMOOTHRL = (
    *("residual", "residual_bound", "anchor_weight", "clone_weight", "steadiness", "critics"),
    *("smoothness.velocity", "smoothness.acceleration", "smoothness.jerk"),
    *("critic_warmup_updates", "updates_per_episode"),
)
_PPO = ("rollout_steps", "epochs", "clip", "entropy_weight", "policy_stale_threshold")

# The keys that only some algorithms read.
READ_BY: dict[str, tuple[str, ...]] = {
    f"train.{key}": algorithms
    for algorithms, keys in {
        ("smoothrl",): _SMOOTHRL,
        ("ppo",): _PPO,
        ("dqn",): ("updates_per_step",),
        ("smoothrl", "ppo"): ("critic_lr", "critic_hidden", "noise.correlation"),
        ("smoothrl", "dqn"): ("sampling", "replay_size"),
    }.items()
    for key in keys
}
