environment:
  name: throw
model:
  path: ws://127.0.0.1:8000
  inputs:
    observation/state: state   # the server's key, and the robot's
  first_samples: 8
  samples: 4                   # four inferences a chunk; leave it out if the server is slow
