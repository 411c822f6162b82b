# The task's own settings. A user's config is laid over these.
environment:
  action_mode: position
  prompt: throw the ball into the bin
model:
  path: throw-pixels
timing:
  control_hz: 30
  budget: 6
train:
  residual_bound: [0.05, 0.05, 0.05, 0]  # rad; the gripper is left alone
  token_size: 4  # the scene varies in two ways; more only helps the critics tell episodes apart
  # What the base sees is a little off, so exploration must be wider to stand out from that.
  noise: {start: 0.2, end: 0.1}
  anchor_weight: 0.2
