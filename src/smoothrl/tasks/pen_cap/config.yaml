# The task's own settings. A user's config is laid over these.
environment:
  action_mode: position
  prompt: put the cap on the pen
model:
  path: pen-cap
timing:
  control_hz: 30
  budget: 6
train:
  episodes: 290  # with no demonstrations, all is learned by trial
  residual_bound: 0.004  # m
