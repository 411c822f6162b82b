# The task's own settings. A user's config is laid over these.
timing:
  control_hz: 20
  budget: 1  # 50 ms
train:
  algorithm: ppo
  total_timesteps: 80000
  rollout_steps: 1024
  noise: {start: 0.3}
