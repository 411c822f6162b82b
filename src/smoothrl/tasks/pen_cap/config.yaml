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
  residual_bound: 0.004  # m
  # Moving both hands together changes nothing, and bootstrapped critics send the head that way.
  monte_carlo: 1
