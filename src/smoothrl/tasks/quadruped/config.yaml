# The task's own settings. A user's config is laid over these.
timing:
  control_hz: 20
  budget: 1  # 50 ms
train:
  algorithm: ppo
  total_timesteps: 100000
  rollout_steps: 512
  lr: 1e-3
  gamma: 0.95
  entropy_weight: 0
  noise: {start: 0.4}
