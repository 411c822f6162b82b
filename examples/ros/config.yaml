environment:
  name: ros
  sim: true                  # false on hardware
  action_mode: position
  max_frames: 45
  kwargs:
    version: 2
    observations:
      state: {topic: /joint_states, joints: [shoulder, elbow]}
      goal: /goal
    commands: {topic: /arm_controller/joint_trajectory, joints: [shoulder, elbow]}
    reset: {topic: /reset, settle_sec: 0.1}
    success: {topic: /success}
model:
  path: policy:Policy        # in policy.py, beside this file
timing:
  clock: wall
  control_hz: 30
  budget: 6
safety: {low: -1.5, high: 1.5, max_step: 0.1}   # radians
train:
  residual_bound: 0.05
  warmup_episodes: 20
  episodes: 80
eval:
  episodes: 20
