environment:
  name: reach:Robot
  sim: true
python_path: ../reach
model:
  path: glide   # the folder beside this file
  inputs:
    target: {from: state, columns: [2, 3]}
    frame: {from: state, columns: [4], scale: 30}
