environment:
  name: pick_place:Robot
  sim: true
  action_mode: [delta, delta, delta, position]  # the hand's motion, and the grip
  max_frames: 100
  end_on_success: true
model:
  path: pick_place:Expert
  kwargs: {error: 0.2}
timing:
  control_hz: 80
  budget: 2
train:
  residual_bound: [0.3, 0.3, 0.3, 0]
  # A grasp is missed by a steady error, so exploration has to be wide and to last.
  noise: {start: 0.3, end: 0.08, correlation: 0.9}
