# The task's own settings. A user's config is laid over these.
environment:
  prompt: turn Wi-Fi on
model:
  encoder: pixels
  encoder_size: 8
timing:
  control_hz: 1
train:
  algorithm: ppo
  total_timesteps: 12000
  gamma: 0.5  # three taps do it, and a detour should cost something
  entropy_weight: 0.05
  noise: {correlation: 0}  # as for any phone
eval:
  episodes: 100
