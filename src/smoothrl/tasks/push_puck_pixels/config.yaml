# The task's own settings. A user's config is laid over these.
environment:
  action_mode: delta
  prompt: push the puck onto the spot
model:
  path: push-puck-pixels
timing:
  control_hz: 30
  budget: 4
eval:
  episodes: 100
