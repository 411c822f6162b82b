# The task's own settings. A user's config is laid over these.
environment:
  num_envs: 32
model:
  path: cartpole
timing:
  control_hz: 50
train:
  algorithm: ppo
  total_timesteps: 30000
eval:
  episodes: 32
