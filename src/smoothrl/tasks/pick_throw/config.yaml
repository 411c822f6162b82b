# The task's own settings. A user's config is laid over these.
environment:
  action_mode: position
  prompt: pick up the ball and throw it into the bin
model:
  path: pick-throw
timing:
  control_hz: 30
  budget: 6
train:
  episodes: 290  # with no demonstrations, all is learned by trial
