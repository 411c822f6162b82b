environment:
  name: reach:Robot   # the class Robot in reach.py, beside this file
  sim: true
  action_mode: position
model:
  path: reach:Policy
timing:
  control_hz: 30
  budget: 6           # inference may take 6 frames: 200 ms
train:
  residual_bound: 0.05
