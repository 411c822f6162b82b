environment:
  name: reach:Robot
  kwargs: {}
  num_envs: 1
  sim: true
  action_mode:
  - position
  quaternions: []
  action_low: null
  action_high: null
  prompt: null
  tasks: {}
  task: null
  max_frames: 10000
  end_on_success: false
  success_key: null
  paces_itself: false
model:
  path: reach:Policy
  kwargs: {}
  weights: null
  precision: fp32
  device: auto
  inference_backend: auto
  inputs: {}
  actions:
    columns: []
    scale:
    - 1.0
    offset:
    - 0.0
    relative_to: null
    relative:
    - true
  seam_frames: null
  samples: 1
  candidates: auto
  first_samples: 1
  encoder: auto
  encoder_size: 112
  jpeg_quality: null
  ca_file: null
  connect_timeout_sec: 120.0
  standby: []
  failover_sec: null
timing:
  clock: virtual
  control_hz: 30.0
  budget: 6
  stride: 6
  latency_ms: null
train:
  algorithm: residual
  kwargs: {}
  seed: 0
  device: cpu
  warmup_episodes: 2
  start_from: []
  demos: []
  episodes: 2
  total_timesteps: null
  reward: env
  residual: ramp
  residual_bound:
  - 0.05
  ignore: []
  token_size: 16
  noise:
    start: 0.15
    end: 0.07
    episodes: 250
    timesteps: null
    correlation: 0.8
  anchor_weight: 0.1
  clone_weight: 5.0
  steadiness: 1.5
  smoothness:
    velocity: 0.0
    acceleration: 0.0
    jerk: 0.0
  gamma: 0.95
  trace: 0.75
  batch_size: 512
  lr: 0.002
  critic_lr: 0.002
  actor_hidden:
  - 8
  critic_hidden:
  - 8
  critics: 4
  critic_warmup_updates: 200
  updates_per_episode: auto
  replay_size: 300000
  skip_outliers: false
  sampling: recency
  stages: []
  init_from: null
  renormalise: false
  anneal: false
  rollout_steps: 128
  epochs: 10
  clip: 0.2
  entropy_weight: 0.02
  policy_stale_threshold: 3
  updates_per_step: 0.5
intervention:
  mode: absolute
  source: null
  kwargs: {}
  speed: null
  fade_frames: 10
reward_model:
  path: null
  name: null
  question: null
  camera: null
  threshold: 0.5
  timeout_sec: 60.0
  verdicts: 0
eval:
  episodes: 1
async:
  queue_size: 1024
  rollout_workers: 1
  inference_workers: 1
  sample_timeout_sec: 2.0
  first_chunk_timeout_sec: 300.0
  max_restarts: 5
fleet:
  ca_file: null
  connect_timeout_sec: 120.0
  silence_sec: 10.0
  redis_url: null
  redis_keep: 10000
  follow: null
  resources:
    worker: {}
    inference: {}
    learner: {}
    reward: {}
local:
  policy: null
  kwargs: {}
  control_hz: null
  timeout_sec: null
  alone_sec: 10.0
  fade_sec: 0.3
realtime:
  priority: null
  cpus: []
  threads: null
  hold_gc: false
safety:
  low: null
  high: null
  max_step: null
  max_accel: null
  idle_action: null
  constraint: null
  estop_input: null
  watchdog_sec: 5.0
  reset_timeout_sec: 300.0
monitors:
  window: 20
  reward_mean: null
  reward_variance: null
  floor: null
  floor_episodes: 30
  empty_replay_episodes: 20
  unscored_episodes: 10
  idle_share: null
  idle_window_sec: 30.0
  idle_step:
  - 0.0001
  stuck_sec: null
  stale_frame_sec: null
  sensors: []
  heartbeat_sec: 30.0
  outlier_ms: null
  min_free_mb: 50.0
  webhook: null
release:
  rule: episodes
  every: 1
  gain: 0.05
  blend: 1.0
  note: ''
  gate:
    episodes: 0
    environment: null
    kwargs: null
    tolerance: 0.1
  canary_share: 0.0
  canary_episodes: 20
  rollback_drop: 0.2
  hold_episodes: 20
control:
  host: 127.0.0.1
  port: 8001
  tls_cert: null
  tls_key: null
  no_tls: false
  keys: true
  operator: false
logging:
  backends: []
  log_dir: null
  max_log_mb: 10.0
  keep_logs: 5
  checkpoint_dir: null
  save_interval_sec: 600.0
  all_observations: false
  lossless_images: false
  max_disk_gb: null
  keep_checkpoints: 3
python_path:
- /project
