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
  episodes: 290  # with no demonstrations, all is learned by trial
  residual_bound: [0.02, 0.05, 0.05, 0]  # rad; yaw acts over a metre, and the gripper is left alone
  token_size: 4  # the scene varies in two ways; more only helps the critics tell episodes apart
