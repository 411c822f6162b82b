environment:
  name: lerobot
  sim: false
  action_mode: position
  prompt: lift the arm
  max_frames: 60
  kwargs:
    robot: {type: pretend_arm}   # or {type: so101_follower, port: /dev/ttyACM0, id: ..., cameras: ...}
    reset: pretend_arm:go_home
    success: pretend_arm:is_lifted
model:
  path: runs/act                 # a LeRobot checkpoint
timing:
  control_hz: 30
  budget: auto
safety: {low: -45, high: 45, max_step: 3}
control:
  operator: false                # go_home resets the scene, so nobody has to
train:
  residual_bound: [2, 2, 0]      # degrees
