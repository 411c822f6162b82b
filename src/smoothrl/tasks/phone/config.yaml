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
  total_timesteps: 6000
  gamma: 0.7  # three taps do it, and a detour should cost something
eval:
  episodes: 100
