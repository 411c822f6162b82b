config: config.yaml
settings:
  train: {warmup_episodes: 20, episodes: 60}
  eval: {episodes: 50}
grid:
  train.lr: [4e-5, 4e-4]
seeds: [0, 1]
