python_path: ../reach  # the task is reach.py there; the other two files are beside this one
environment:
  name: reach:Robot
  sim: true
model:
  path: reach:Policy
train:
  algorithm: imitation:ALGORITHM
  kwargs: {memory: 30}
  residual_bound: 0.05
  warmup_episodes: 20
  episodes: 150
logging:
  backends: [tensorboard, csv_logger:CsvLogger]
