environment:
  name: throw
model:
  path: ws://127.0.0.1:8000
  inputs:
    observation/state: state   # the server's key, and the robot's
  first_samples: 8
train:
  # Exploration has to stand out from the base's own sampling.
  noise: {start: 0.3, end: 0.15}
  anchor_weight: 0.1
