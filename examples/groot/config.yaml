environment:
  name: push-puck
  prompt: push the puck onto the spot
model:
  path: tcp://127.0.0.1:5555
  inputs:   # each of the server's state modalities, from the robot's one vector
    state.finger: {from: state, columns: [0, 1]}
    state.puck: {from: state, columns: [2, 3]}
    state.spot: {from: state, columns: [4, 5]}
