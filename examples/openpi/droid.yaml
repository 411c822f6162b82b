# openpi's pi05_droid, pi0_droid or pi0_fast_droid:  uv run scripts/serve_policy.py --env DROID
environment:
  # Your Gymnasium wrapper of RobotEnv(action_space="joint_velocity", gripper_action_space="position").
  # Its pictures are RGB, without the alpha channel that DROID's cameras add.
  name: my_robot:Droid
  sim: false
  # The seven joints take VELOCITIES, from -1 to 1. The gripper opens at 0 and closes at 1.
  action_mode: [velocity, velocity, velocity, velocity, velocity, velocity, velocity, binary]
  action_low: [-1, -1, -1, -1, -1, -1, -1, 0]
  action_high: 1
  prompt: put the marker in the cup
model:
  path: ws://127.0.0.1:8000
  inputs:
    observation/exterior_image_1_left: {from: left_image, size: [224, 224], pad: true}
    observation/wrist_image_left: {from: wrist_image, size: [224, 224], pad: true}
    observation/joint_position: joint_position
    observation/gripper_position: gripper_position
timing:
  control_hz: 15
  budget: 4                    # a chunk has 10 rows, and pi05_droid's 15
# `smoothrl check` asks for the limits and the residual bound of your own arm.
