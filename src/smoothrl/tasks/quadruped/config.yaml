# The task's own settings. A user's config is laid over these.
timing:
  control_hz: 20
  budget: 1  # 50 ms
train:
  algorithm: ppo
  total_timesteps: 300000
  rollout_steps: 2048  # a fall becomes rare, and an update should still hold some
  lr: 1e-3
  gamma: 0.9  # a push is over within half a second
  trace: 0.8
  entropy_weight: 0.005
  noise: {start: 0.4, correlation: 0}
