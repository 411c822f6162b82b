# openpi's pi05_libero:  uv run scripts/serve_policy.py --env LIBERO
environment:
  name: my_robot:Libero        # your Gymnasium wrapper, with robosuite's own keys and pictures
  sim: true
  # The hand's position and rotation, from -1 to 1. The gripper opens at -1 and closes at 1.
  action_mode: [delta, delta, delta, delta, delta, delta, binary]
  prompt: put the bowl on the plate
model:
  path: ws://127.0.0.1:8000
  inputs:
    # It was trained on pictures that were turned from the way robosuite draws them.
    observation/image: {from: agentview_image, rotate: 180, size: [224, 224], pad: true}
    observation/wrist_image: {from: robot0_eye_in_hand_image, rotate: 180, size: [224, 224], pad: true}
    observation/state:
      from: [robot0_eef_pos, robot0_eef_quat, robot0_gripper_qpos]
      axis_angle: 3
timing:
  control_hz: 20               # openpi's dataset has each of these steps, but says 10: set that to read it
  budget: 4                    # its chunk has 10 rows
