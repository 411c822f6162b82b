# An ACT that LeRobot trained, on Meta-World's push from pixels. prepare.py makes it.
environment:
  name: robot:Push
  kwargs: {frames: 48}
  sim: true
  action_mode: delta
model:
  path: runs/learned/act-pixels/pretrained_model
timing:
  control_hz: 40
  budget: 4   # the camera refreshes on every fourth frame
