# openpi's pi05_aloha or pi0_aloha:  uv run scripts/serve_policy.py --env ALOHA
environment:
  name: my_robot:Aloha         # your Gymnasium wrapper, with ALOHA's own `qpos` and `images`
  sim: false                   # so its reset() returns the arms' pose as info["executed_action"]
  # For each arm, six joints in radians and a gripper that opens at 1. The server converts them
  # to its own signs and makes them absolute, so model.actions stays unset.
  action_mode: position
  prompt: fold the towel
model:
  path: ws://127.0.0.1:8000
  inputs:
    state: qpos
    images:                    # it does not read cam_low, and refuses any other name
      cam_high: {from: images.cam_high, size: [224, 224], pad: true, layout: chw}
      cam_left_wrist: {from: images.cam_left_wrist, size: [224, 224], pad: true, layout: chw}
      cam_right_wrist: {from: images.cam_right_wrist, size: [224, 224], pad: true, layout: chw}
timing:
  control_hz: 50
  budget: 12                   # its chunk has 50 rows
# `smoothrl check` asks for the limits and the residual bound of your own arms.
