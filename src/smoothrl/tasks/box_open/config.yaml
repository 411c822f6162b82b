# The task's own settings. A user's config is laid over these.
environment:
  action_mode: position
  prompt: cut the box open along its seam
model:
  path: box-open
timing:
  control_hz: 30
  budget: 6
train:
  episodes: 290  # with no demonstrations, all is learned by trial
  residual_bound: 0.001  # m
