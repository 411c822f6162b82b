# For another task, add environment.kwargs.task=push-v3 model.kwargs.task=push-v3
environment:
  name: sawyer:Robot
  kwargs: {task: pick-place-v3}
  sim: true
  action_mode: [delta, delta, delta, position]  # the hand's motion, and the grip
  max_frames: 100
  end_on_success: true
model:
  path: sawyer:Expert
  kwargs: {task: pick-place-v3, error: 0.2}
timing:
  control_hz: 80
  budget: 2
train:
  residual_bound: [0.7, 0.7, 0.7, 0]
