"""What PPO and DQN share. Both learn from scratch, with a head that chooses the action itself."""

DEFAULTS = {
    "warmup_episodes": 0,
    "total_timesteps": 100_000,
    "reward": "env",
    "anneal": True,
    "gamma": 0.99,
    "trace": 0.95,
    "batch_size": 128,
    "critic_lr": 1e-3,
    "replay_size": 100_000,
    "residual_bound": [0.05],  # neither is read, and stored configs have both
    "updates_per_episode": 40,
}
